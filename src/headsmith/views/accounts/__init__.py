"""What each kind of result says."""

from collections.abc import Callable
from typing import Any

from headsmith.results.base import ModelResult, Result
from headsmith.results.model_trace import ModelTrace
from headsmith.views.accounts import comparison, find, making, measures, model_trace, timeline, toy
from headsmith.views.document import Document, Prose, Section
from headsmith.views.text import listed

_BY_KIND: dict[str, Callable[[Any], Document]] = {
    "trace": toy.of_trace,
    "toy": toy.of_file,
    "scan": measures.of_scan,
    "ablate": measures.of_ablation,
    "find": find.of_finding,
    "build": making.of_build,
    "graft": making.of_graft,
    "train": making.of_training,
    "compare": comparison.of_comparison,
    "timeline": timeline.of_timeline,
}


def document_of(result: Result) -> Document:
    account: Any = model_trace.of_model if isinstance(result, ModelTrace) else _BY_KIND[result.kind]
    document: Document = account(result)
    first = next(section for section in document.every(Section) if section.brief)
    first.blocks = [*(Prose(text, "warning") for text in _cautions(result)), *first.blocks]
    return document


def _cautions(result: Result) -> list[str]:
    """What a reader must know before any figure."""
    found = list(getattr(result, "unlike", ()))
    if isinstance(result, ModelResult) and result.model.has_tokenizer is False:
        found.append(
            "This model has no tokenizer, so any probes are arbitrary ids, on which a real model "
            "can give other heads and figures. Put its tokenizer in its folder, or pass tokenizer=."
        )
    if getattr(getattr(result, "likeness", result), "copy_among", None) == "probe tokens":
        found.append(
            "This was saved in format 1. Its copy scores had only the probes' own tokens as "
            "competitors, so they run high, and its words follow an older rule. Run it again."
        )
    if reason := getattr(result, "unread_weights", None):
        found.append(
            "There are no edges, direct effects or comparison with the hand-built weights, because "
            f"{reason} Previous-token heads were tested by removing them from the whole model."
        )
    if layers := getattr(result, "out_of_reach", None):
        found.append(
            "The repeat is out of reach of the sliding window in layers "
            f"{listed(map(str, layers))}. A shorter --length lets their heads copy."
        )
    return found
