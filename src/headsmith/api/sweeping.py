"""The circuit across checkpoints, and across models."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from headsmith.analysis.comparing import side_by_side
from headsmith.api.loaded import opened, working
from headsmith.api.outputs import Outputs
from headsmith.errors import HeadsmithError, refuse_unused
from headsmith.files import PathLike, check_folder
from headsmith.probes.pools import is_kind
from headsmith.probes.repeats import Settings
from headsmith.results.base import Result
from headsmith.results.comparison import Comparison
from headsmith.results.find import Finding
from headsmith.results.reading import read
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
        from headsmith.sweeps.follow import follow
        from headsmith.sweeps.reference import TimelineRequest

        request = TimelineRequest(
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


def compare(
    sources: Any,
    *more: Any,
    out: PathLike | None = None,
    ray: str | None = None,
    sequences: int = Settings.sequences,
    length: int | None = Settings.length,
    seed: int = Settings.seed,
    probe: str = Settings.probe,
    tokens: Any = Settings.tokens,
    device: str | None = None,
    dtype: str | None = None,
    csv: PathLike | None = None,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> Comparison:
    """Set models, or results of `find`, side by side. Give them in a list, or one after another.

    With `out`, each model's finding is kept there, and the same call resumes.
    """
    given = [*(sources if isinstance(sources, list | tuple | Iterator) else [sources]), *more]
    if not given:
        raise HeadsmithError(
            "There is nothing to compare. Give models, or files from `find --save`."
        )
    outputs = Outputs(save, html, force, given, out, {"tokens": tokens}, csv)
    settings = Settings(
        probe, sequences, length, seed, list(tokens) if isinstance(tokens, Iterator) else tokens
    )
    names = [os.fspath(one) if isinstance(one, str | os.PathLike) else None for one in given]
    results: dict[int, Finding | str] = {
        n: _saved_finding(one) for n, one in enumerate(given) if _is_saved(one)
    }
    stored = {n: name for n, name in enumerate(names) if name is not None and n not in results}
    if not stored:
        refuse_unused("is for Hub ids and folders, and none was given", out=out, ray=ray)
    if len(results) == len(given):
        unused = settings.changed() | {"device": device, "dtype": dtype}
        refuse_unused("does nothing to results that are already saved", **unused)
    else:
        folder = None if out is None else check_folder(out, force=True)  # it is only ever added to
        with working():
            from headsmith.sweeps.finding import FindSettings, find_each

            found = find_each(
                list(stored.values()), FindSettings(settings, device, dtype), folder, ray
            )
        results |= {n: found[name] for n, name in stored.items()}
        for n in sorted({*range(len(given))} - results.keys()):
            results[n] = _found_in_object(given[n], settings, device, dtype)
    options: dict[str, Any] = {
        "sequences": sequences,
        "length": length,
        "seed": seed,
        "probe": probe,
    }
    changed = {name: value for name, value in options.items() if name in settings.changed()}
    changed |= {"dtype": dtype and str(dtype).removeprefix("torch.")}
    changed |= {"tokens": tokens} if is_kind(tokens) and tokens != Settings.tokens else {}
    return outputs.write(side_by_side(names, [results[n] for n in range(len(given))], changed))


def _is_saved(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, Result)
    path = Path(source).expanduser()
    return path.is_file() or (path.suffix == ".json" and not path.exists())


def _saved_finding(source: PathLike | Result) -> Finding:
    found = source if isinstance(source, Result) else read(source)
    if not isinstance(found, Finding):
        name = "One source" if found is source else source
        raise HeadsmithError(
            f"{name} is a result of {found.kind}. Give one saved by `find --save`."
        )
    return found


def _found_in_object(
    source: Any, settings: Settings, device: str | None, dtype: str | None
) -> Finding | str:
    try:
        with opened(source, None, None, device, dtype) as model:
            from headsmith.sweeps.finding import found_in

            return found_in(model, settings)
    except HeadsmithError as error:
        return str(error)
