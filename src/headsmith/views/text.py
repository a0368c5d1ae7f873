"""Tokens and numbers as people should see them."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from headsmith.results.base import Estimate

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


class Interval(NamedTuple):
    value: float
    half_width: float | None


def interval(estimate: Estimate | Interval | None, digits: int = 2, signed: bool = False) -> str:
    if estimate is None:
        return "–"
    error = "" if estimate.half_width is None else f" ± {estimate.half_width:.{digits}f}"
    return f"{estimate.value:{'+' if signed else ''}z.{digits}f}{error}"


def spoken(name: str) -> str:
    return name.replace("_", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more or "none"
