"""`timeline`: the circuit across checkpoints."""

import os
import re
from collections.abc import Sequence
from typing import Any

from headsmith.api.loaded import working
from headsmith.api.outputs import Outputs
from headsmith.files import PathLike, check_folder
from headsmith.probes.repeats import Settings
from headsmith.results.timeline import Timeline


def timeline(
    source: PathLike,
    *,
    revisions: str | Sequence[str] | None = None,
    refine: bool = False,
    scores_only: bool = False,
    out: PathLike | None = None,
    ray: str | None = None,
    sequences: int = Settings.sequences,
    length: int | None = Settings.length,
    seed: int = Settings.seed,
    probe: str = Settings.probe,
    tokens: Any = Settings.tokens,
    tokenizer: Any = None,
    device: str | None = None,
    dtype: str | None = None,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> Timeline:
    """Follow the circuit across a folder's checkpoints, or a Hub model's `revisions`.

    With `out`, each finished checkpoint is kept there, and the same call resumes.
    """
    outputs = Outputs(save, html, force, source, out, {"tokens": tokens})
    settings = Settings(probe, sequences, length, seed, tokens)
    folder = None if out is None else check_folder(out, force=True)  # it is only ever added to
    given = [revisions] if isinstance(revisions, str) else revisions or []
    names = [name for item in given for name in re.findall(r"[^,\s]+", item)] or None
    with working():
        from headsmith.timelines.follow import follow
        from headsmith.timelines.reference import Request

        request = Request(
            source=os.fspath(source),
            revisions=names,
            refine=refine,
            scores_only=scores_only,
            out=folder,
            ray=ray,
            settings=settings,
            tokenizer=tokenizer,
            device=device,
            dtype=dtype,
        )
        return outputs.write(follow(request))
