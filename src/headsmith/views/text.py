"""Tokens and numbers as people should see them."""

import unicodedata
from collections.abc import Iterable

from headsmith.results.base import Estimate, ModelRecord, ProbeRecord

_PICTURES = {"\n": "↵", "\t": "⇥", "\r": "␍"}
_INVISIBLE = ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp")
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian, Indic scripts and emoji


def inert(text: str) -> str:
    """Control characters become visible, so that text cannot drive a terminal or reorder a line."""
    return "".join(
        _PICTURES.get(char) or ascii(char)[1:-1]
        if unicodedata.category(char) in _INVISIBLE and char not in _JOINERS
        else char
        for char in text
    )


def legible(token: str) -> str:
    """A token on its own, with the spaces at its ends shown."""
    core = token.strip(" ")
    before = len(token) - len(token.lstrip(" "))
    return "␣" * before + inert(core) + "␣" * (len(token) - len(core) - before) or "∅"


def number(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:z.{digits}f}"


def with_error(value: float, half_width: float | None) -> str:
    return number(value) if half_width is None else f"{number(value)} ± {number(half_width)}"


def interval(estimate: Estimate | None) -> str:
    return "–" if estimate is None else with_error(estimate.value, estimate.half_width)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more or "none"


def setting(model: ModelRecord, probes: ProbeRecord) -> str:
    return (
        f"{model.layers} layers × {model.heads} heads, {model.dtype}; "
        f"{counted(probes.sequences, probes.kind + ' probe')} of {probes.length} tokens, seed "
        f"{probes.seed}"
    )


def cautions(model: ModelRecord) -> list[str]:
    """What a reader must know before any figure."""
    if model.has_tokenizer is not False:
        return []
    return [
        "This model has no tokenizer, so any probes are arbitrary ids, on which a real model can "
        "give other heads and figures. Put its tokenizer in its folder, or pass tokenizer=."
    ]


def bucket(start: int) -> str:
    return "1" if start == 1 else f"{start}–{2 * start - 1}"
