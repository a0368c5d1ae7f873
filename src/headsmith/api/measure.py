"""`scan`, `ablate` and `find`: the functions that measure a model on probes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, cast

from headsmith.api.loaded import Source, opened
from headsmith.api.outputs import Outputs
from headsmith.errors import HeadsmithError, refuse_unused, require_choice
from headsmith.files import PathLike
from headsmith.heads import HeadNames, parse_heads, read_heads
from headsmith.probes.documents import TextSource
from headsmith.probes.repeats import SEQUENCES, Recipe, Settings
from headsmith.probes.windows import Corpus, window_size
from headsmith.results.ablation import METHODS, Ablation, Method
from headsmith.results.find import Finding
from headsmith.results.scan import Scan

if TYPE_CHECKING:
    from headsmith.models.model import Model


@contextmanager
def _prepared(
    opening: AbstractContextManager["Model"],
    settings: Settings,
    text: Any,
    field: str | None,
    window: int | None,
) -> Iterator[tuple["Model", Recipe, Corpus | None]]:
    if text is None:
        refuse_unused("does nothing without --text", field=field, window=window)
    source = None if text is None else TextSource(text, field)
    with opening as model, ExitStack() as stack:
        recipe, corpus = settings.fitted(model.vocabulary, model.context), None
        if source:
            corpus = Corpus(source, model.vocabulary, window_size(window, model.context))
            stack.callback(corpus.close)
        yield model, recipe, corpus


def scan(
    model: Source,
    *,
    sequences: int = SEQUENCES,
    length: int | None = None,
    seed: int = 0,
    probe: str = "varied",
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
    outputs = Outputs(save, html, force, reads=[model, text])
    settings = Settings(probe, sequences, length, seed)
    opening = opened(model, tokenizer, revision, device, dtype)
    with _prepared(opening, settings, text, field, window) as (ready, recipe, corpus):
        from headsmith.analysis.scan import scan as run

        return outputs.write(run(ready, recipe, corpus))


def ablate(
    model: Source,
    heads: HeadNames | None = None,
    *,
    each: bool = False,
    method: str = "mean",
    sequences: int = SEQUENCES,
    length: int | None = None,
    seed: int = 0,
    probe: str = "varied",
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

    A removed head outputs its mean, its output on other probes ("resample"), or zero.
    """
    outputs = Outputs(save, html, force, reads=[model, text])
    settings = Settings(probe, sequences, length, seed)
    require_choice("method", method, METHODS)
    if method == "resample" and text is not None:
        raise HeadsmithError(
            "A text has no other probes to resample from. Use --method mean or zero."
        )
    if not (named := read_heads(heads)) and not each:
        raise HeadsmithError("No head was named. Name some, such as 3.5 3.6, or use --each.")
    opening = opened(model, tokenizer, revision, device, dtype)
    with _prepared(opening, settings, text, field, window) as (ready, recipe, corpus):
        from headsmith.analysis.ablation import ablate as run

        chosen = parse_heads(named, ready.layers, ready.heads)
        return outputs.write(run(ready, recipe, chosen, each, cast(Method, method), corpus))


def find(
    model: Source,
    *,
    previous: HeadNames | None = None,
    induction: HeadNames | None = None,
    sequences: int = SEQUENCES,
    length: int | None = None,
    seed: int = 0,
    probe: str = "varied",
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
    """
    outputs = Outputs(save, html, force, reads=[model, text])
    settings = Settings(probe, sequences, length, seed)
    named = read_heads(previous), read_heads(induction)
    if both := set(named[0]) & set(named[1]):
        raise HeadsmithError(
            f"{min(both)} is in both --previous and --induction. Give it one role."
        )
    opening = opened(model, tokenizer, revision, device, dtype)
    with _prepared(opening, settings, text, field, window) as (ready, recipe, corpus):
        from headsmith.analysis.find import find as run

        first, second = (parse_heads(heads, ready.layers, ready.heads) for heads in named)
        return outputs.write(run(ready, recipe, first, second, corpus))
