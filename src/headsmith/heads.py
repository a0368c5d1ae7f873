"""Names of attention heads: `layer.head`, counted from zero."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from headsmith.errors import HeadsmithError


class Head(NamedTuple):
    layer: int
    number: int

    def __str__(self) -> str:
        return f"{self.layer}.{self.number}"


HeadNames = str | Iterable[str | Head]


def parse_head(name: object) -> Head:
    if not isinstance(name, str):
        raise HeadsmithError(
            f"Got the head {name!r}. Write it as a string, such as '7.10': "
            "as numbers, 7.1 and 7.10 are the same."
        )
    if not (parts := re.fullmatch(r"([0-9]+)\.([0-9]+)", name.strip())):
        raise HeadsmithError(f"{name!r} is not a head. Write layer.head from zero, such as 3.6.")
    return Head(int(parts[1]), int(parts[2]))


def read_heads(names: HeadNames | None) -> list[Head]:
    """Read "3.5,3.6", "3.5+3.6" or a list of names, in order and without repeats."""
    if names is None:
        return []
    items = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    parsed = (
        name if isinstance(name, Head) else parse_head(name)
        for item in items
        for name in (re.findall(r"[^,+\s]+", item) if isinstance(item, str) else [item])
    )
    return list(dict.fromkeys(parsed))


def parse_heads(names: HeadNames | None, layers: int, heads: int) -> list[Head]:
    """`read_heads`, for a model of this shape."""
    parsed = read_heads(names)
    for head in parsed:
        if head.layer >= layers or head.number >= heads:
            raise HeadsmithError(
                f"There is no head {head}: the model has {layers} layers of {heads} heads. "
                f"Name one from 0.0 to {layers - 1}.{heads - 1}."
            )
    return parsed


def names_of(heads: Iterable[Head]) -> list[str]:
    return [str(head) for head in heads]


def group_name(heads: Iterable[Head]) -> str:
    """Such as "3.5+3.6"."""
    return "+".join(names_of(sorted(heads)))


def by_layer(heads: Iterable[Head]) -> dict[int, list[int]]:
    """The heads' numbers under their layers, earliest layer first."""
    grouped: dict[int, list[int]] = {}
    for head in sorted(heads):
        grouped.setdefault(head.layer, []).append(head.number)
    return grouped
