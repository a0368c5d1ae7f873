"""What the heads do on the user's own text. Only the passages shown are kept of it."""

from typing import Literal

from headsmith.results.base import Estimate, Record
from headsmith.results.scores import Chance, HeadScores


class TextCounts(Record):
    documents: int = 0
    windows: int = 0
    tokens: int = 0
    cuts: int = 0  # places where a document was split between windows; no match spans one
    skipped: int = 0  # empty documents
    unknown_tokens: int = 0  # the tokenizer's <unk>, which matches nothing
    matched: int = 0  # positions whose token came before
    predicted: int = 0  # positions where an earlier match gives the right next token
    longest_window: int = 0


class Curve(Record):
    """Induction scores by bucket. Bucket b runs from b to 2b - 1; empty ones are left out."""

    buckets: list[int]
    counts: list[int]
    chance: list[float]
    heads: dict[str, list[float]]


class Curves(Record):
    by_prefix: Curve  # tokens in the longest match
    by_distance: Curve  # back to the nearest induction key


class TextLoss(Record):
    """In nats. Intervals are over windows."""

    overall: Estimate
    predicted: Estimate | None  # on tokens that an earlier match predicts
    rest: Estimate | None
    by_position: list[float]
    late_minus_early: Estimate | None  # null if the windows are too short


class TextEffect(Record):
    heads: list[str]
    role: Literal["group", "control", "head"]
    rise: TextLoss


Mark = Literal["", "attended", "current", "next", "gap"]


class Piece(Record):
    text: str
    mark: Mark = ""
    also: list[Mark] = []  # of its other tokens, where several make one character


class Passage(Record):
    document: int  # from 1; for JSON Lines, the line
    token: int  # from 1, within the document
    nats: float | None  # the rise in loss on the next token, if the head was removed
    weight: float  # of the head's attention on the attended token
    pieces: list[Piece]


class Passages(Record):
    helps: list[Passage] = []
    hurts: list[Passage] = []
    attends: list[Passage] = []  # where nothing is removed: its most attention after a match


class TextStudy(Record):
    source: str
    fingerprint: str  # of the token ids
    field: str | None = None
    window: int
    counts: TextCounts
    heads: dict[str, HeadScores]
    chance: Chance
    curves: Curves
    probe_curves: Curves
    positions: list[int]  # the buckets of `by_position`
    early: tuple[int, int]
    late: tuple[int, int]
    loss: TextLoss
    effects: dict[str, TextEffect]
    passages: dict[str, Passages]
