"""What a result has to say. The page shows all of it, and the terminal what is marked as brief."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeVar

from headsmith.results.attention import Example
from headsmith.results.base import Estimate
from headsmith.results.text import Passage
from headsmith.views.text import Interval, inert, interval, legible

Records = list[dict[str, Any]]


class Block:
    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def children(self) -> Sequence["Block"]:
        return [block for block in getattr(self, "blocks", ()) if block]

    def every(self, kind: type["Wanted"]) -> Iterator["Wanted"]:
        if isinstance(self, kind):
            yield self
        for child in self.children():
            yield from child.every(kind)


Wanted = TypeVar("Wanted", bound=Block)
Blocks = Sequence[Block | None]  # None is passed over, so a block can depend on a condition


@dataclass
class Prose(Block):
    text: str
    style: Literal["", "answer", "note", "warning", "heading", "code"] = ""
    lead: str = ""  # bold words in front


@dataclass
class Facts(Block):
    pairs: Mapping[str, str]


@dataclass
class Table(Block):
    """One with a name is also in `result.tables()`. A folded one opens under that label."""

    name: str
    records: Records
    folded: str = ""
    _: KW_ONLY
    digits: int = 2
    signed: Sequence[str] = ()  # columns of changes
    on_page: bool = True
    brief: Records | None = None  # the terminal's rows: by default all, or none if it is folded
    brief_columns: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for record in self.records for name in record))

    @property
    def numeric(self) -> set[str]:
        numbers = int | float | Estimate | Interval | None
        return {c for r in self.records for c, value in r.items() if isinstance(value, numbers)}

    def cell(self, record: Mapping[str, Any], column: str) -> str:
        value = record.get(column, "")
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, float):
            value = Interval(value, None)
        if value is None or isinstance(value, Estimate | Interval):
            return interval(value, self.digits, column in self.signed)
        return legible(str(value)) if value and column.endswith("token") else inert(str(value))

    def plain(self) -> Records:
        """With numbers alone: the half-width of column "x" is in "x ±"."""
        split = {c for r in self.records for c in r if isinstance(r[c], Estimate | Interval)}
        return [
            {
                name + end: getattr(value, part, None if end else value)
                for name, value in record.items()
                for end, part in (("", "value"), (" ±", "half_width"))
                if not end or name in split
            }
            for record in self.records
        ]


@dataclass
class Figure(Block):
    name: str
    spec: dict[str, Any]
    caption: str
    picks: str = ""  # the choice that a click on a head sets


@dataclass
class Attention(Block):
    example: Example
    head: str


@dataclass
class Quote(Block):
    label: str
    passage: Passage


@dataclass
class Playground(Block):
    words: Sequence[str] = ()
    vocabulary: Sequence[str] = ()
    gains: Sequence[float] | None = None
    hard: bool = False
    bos: bool = True
    toy: Mapping[str, Any] | None = None  # as in a file; with none, the stock one


@dataclass
class Group(Block):
    blocks: Blocks


class Row(Group):
    """Side by side, where there is room."""


class Detail(Group):
    """Left out of the terminal, as figures always are."""


@dataclass
class Choice(Block):
    """The terminal shows only the option that is chosen, and only if it is `brief`."""

    id: str
    label: str
    options: Mapping[str, Blocks]
    chosen: str = ""  # the first, unless set
    slider: bool = False
    brief: bool = False

    def children(self) -> Sequence[Block]:
        return [block for blocks in self.options.values() for block in blocks if block]


@dataclass
class Section(Block):
    id: str
    title: str
    blocks: Blocks
    brief: bool = True
    terms: Sequence[str] = ()  # to explain, besides those that head a column


@dataclass
class Document(Block):
    title: str
    subject: str  # the model or folder
    setting: str
    blocks: Sequence[Section | None]
    verbatim: str = ""  # all that the terminal prints, where that is to be saved as a file
