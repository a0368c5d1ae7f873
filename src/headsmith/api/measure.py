"""`scan`, `ablate` and `find`: the functions that measure a model on probes."""

from typing import Any, cast

from headsmith.api.loaded import LARGEST_SCALE, ModelSource, opened
from headsmith.api.outputs import Outputs, require_own_folder
from headsmith.api.own_data import OwnData
from headsmith.api.saved import saved_circuit
from headsmith.errors import HeadsmithError, refuse_unused, require_choice, require_range
from headsmith.files import PathLike, check_folder
from headsmith.heads import HeadNames, read_heads
from headsmith.probes.repeats import Settings
from headsmith.results.ablation import METHODS, Ablation, Method
from headsmith.results.base import Result
from headsmith.results.find import Finding
from headsmith.results.scan import Scan


def scan(
    model: ModelSource,
    *,
    sequences: int = Settings.sequences,
    length: int | None = Settings.length,
    seed: int = Settings.seed,
    probe: str = Settings.probe,
    tokens: Any = Settings.tokens,
    text: Any = None,
    field: str | None = None,
    window: int | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> Scan:
    """Score every head's previous-token, duplicate-token and induction attention in one pass.

    `text` is a path, a string, token ids, or many strings, ids or records; see `result.text`.
    """
    outputs = Outputs(save, html, force, model, reads={"tokens": tokens, "text": text})
    settings = Settings(probe, sequences, length, seed, tokens)
    data = OwnData(text, field, window, None)
    with (
        opened(model, tokenizer, revision, device, dtype) as ready,
        data.tokenized(ready) as (corpus, _),
    ):
        from headsmith.analysis.scan import scan as run

        return outputs.write(run(ready, settings.fitted(ready.vocabulary, ready.context), corpus))


def ablate(
    model: ModelSource,
    heads: HeadNames | None = None,
    *,
    each: bool = False,
    method: str = "mean",
    scale: float = 0.0,
    circuit: PathLike | Result | None = None,
    out: PathLike | None = None,
    prompts: Any = None,
    sequences: int = Settings.sequences,
    length: int | None = Settings.length,
    seed: int = Settings.seed,
    probe: str = Settings.probe,
    tokens: Any = Settings.tokens,
    text: Any = None,
    field: str | None = None,
    window: int | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> Ablation:
    """Remove `heads` together, or with `each` one at a time (every head, if none is named).

    A removed head outputs its mean, its output on other probes ("resample"), or zero; `scale`
    multiplies its departure from that instead. `circuit` gives a saved `find`'s induction heads.
    `prompts` is a path or records with a prompt and an answer; see `result.prompts`.
    """
    reads = {"tokens": tokens, "text": text, "prompts": prompts, "circuit": circuit}
    outputs = Outputs(save, html, force, model, out, reads)
    settings, named = Settings(probe, sequences, length, seed, tokens), read_heads(heads)
    require_choice("method", method, METHODS)
    require_range("scale", scale, -LARGEST_SCALE, LARGEST_SCALE, whole=False)
    if method == "resample":
        reason = "has no other probes to resample from, as --method resample needs"
        refuse_unused(reason, text=text is not None, prompts=prompts is not None, out=out)
    if each:
        refuse_unused("saves one model, and --each makes many", out=out)
    if text is not None and prompts is not None and method == "mean":
        refuse_unused("could hold the means of --text or of --prompts, but not both", out=out)
    if named:
        refuse_unused("chooses the heads, and some were named too", circuit=circuit)
    found, folder = saved_circuit(circuit), None if out is None else check_folder(out, force)
    if not (named or each or found):
        raise HeadsmithError(
            "No head was named. Name some, such as 3.5 3.6, or use --each or --circuit."
        )
    data = OwnData(text, field, window, prompts)
    with opened(model, tokenizer, revision, device, dtype) as ready, data.tokenized(ready) as own:
        from headsmith.analysis.ablation import AblationRequest, heads_of
        from headsmith.analysis.ablation import ablate as run

        if folder:
            require_own_folder(folder, ready)
        chosen = heads_of(found, ready, each) if found else ready.parse_heads(named)
        request = AblationRequest(
            heads=chosen,
            each=each,
            method=cast(Method, method),
            scale=scale,
            circuit=found,
            out=folder,
        )
        return outputs.write(
            run(ready, settings.fitted(ready.vocabulary, ready.context), request, *own)
        )


def find(
    model: ModelSource,
    *,
    previous: HeadNames | None = None,
    induction: HeadNames | None = None,
    prompts: Any = None,
    sequences: int = Settings.sequences,
    length: int | None = Settings.length,
    seed: int = Settings.seed,
    probe: str = Settings.probe,
    tokens: Any = Settings.tokens,
    text: Any = None,
    field: str | None = None,
    window: int | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> Finding:
    """Find the circuit, prove it by intervention, and compare its weights with the hand-built ones.

    Heads named in `previous` or `induction` take the place of the search for that role.
    With `prompts`, `result.prompts` says how much of that task the circuit carries.
    """
    outputs = Outputs(
        save, html, force, model, reads={"tokens": tokens, "text": text, "prompts": prompts}
    )
    settings = Settings(probe, sequences, length, seed, tokens)
    named = read_heads(previous), read_heads(induction)
    if both := set(named[0]) & set(named[1]):
        raise HeadsmithError(
            f"{min(both)} is in both --previous and --induction. Give it one role."
        )
    data = OwnData(text, field, window, prompts)
    with opened(model, tokenizer, revision, device, dtype) as ready, data.tokenized(ready) as own:
        from headsmith.analysis.find import find as run

        first, second = (ready.parse_heads(heads) for heads in named)
        recipe = settings.fitted(ready.vocabulary, ready.context)
        return outputs.write(run(ready, recipe, first, second, *own))
