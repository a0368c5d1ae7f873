"""What a page is made of. The same blocks give the HTML, the figures and the tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from headsmith.results.attention import Example
from headsmith.results.text import Passage

Records = list[dict[str, Any]]


class Element:
    @property
    def kind(self) -> str:
        """The name of its macro in the template."""
        return type(self).__name__.lower()

    def children(self) -> Sequence["Element"]:
        return ()

    def every(self, kind: type["Wanted"]) -> Iterator["Wanted"]:
        if isinstance(self, kind):
            yield self
        for child in self.children():
            yield from child.every(kind)


Wanted = TypeVar("Wanted", bound=Element)


@dataclass
class Prose(Element):
    text: str
    lead: str = ""  # bold words in front
    style: str = ""  # "answer", "note", "warning", "heading" or "code"


@dataclass
class Table(Element):
    """A column "x ±" is shown with column "x". One with a name is also in `result.tables()`."""

    name: str
    records: Records
    folded: str = ""  # if set, the table opens under this label
    digits: int = 2
    shown: bool = True  # one too long for the page is still in `result.tables()`


@dataclass
class Facts(Element):
    pairs: Sequence[tuple[str, str]]


@dataclass
class Figure(Element):
    name: str
    spec: dict[str, Any]
    caption: str
    picks: str = ""  # the choice that a click on a cell sets


@dataclass
class Attention(Element):
    example: Example
    head: str


@dataclass
class Quote(Element):
    passage: Passage


@dataclass
class Playground(Element):
    words: Sequence[str] = ()
    vocabulary: Sequence[str] = ()
    gains: Sequence[float] | None = None
    hard: bool = False
    bos: bool = True


@dataclass
class Group(Element):
    blocks: Sequence[Element]

    def children(self) -> Sequence[Element]:
        return self.blocks


class Row(Group):
    """Side by side, where there is room."""


@dataclass
class Choice(Element):
    id: str
    label: str
    options: dict[str, Sequence[Element]]
    chosen: str = ""  # the first, unless set
    slider: bool = False

    def children(self) -> Sequence[Element]:
        return [block for blocks in self.options.values() for block in blocks]


@dataclass
class Section(Element):
    id: str
    title: str
    blocks: Sequence[Element]

    def children(self) -> Sequence[Element]:
        return self.blocks


@dataclass
class Document(Element):
    title: str
    subtitle: str
    sections: list[Section] = field(default_factory=list)

    def children(self) -> Sequence[Element]:
        return self.sections
