"""One sequence followed through the hand-built circuit."""

from typing import Any, Literal

from headsmith.results.base import Record, Result

Table = list[list[float]]
BLOCK_NAMES = {"what_i_am": "what I am", "before_me": "before me", "where_i_am": "where I am"}


# By block. Rows are the excerpt's positions; columns are its words, or its positions.
StreamExcerpt = dict[str, Table]


class HeadExcerpt(Record):
    """What the last position does in one head."""

    layer: int  # from 1
    axes: list[str]  # the head's dimensions that are shown
    query: list[float]
    keys: Table
    scores: list[float]
    weights: list[float]
    stream: StreamExcerpt | None  # after the layer, with its last head


class WeightBlock(Record):
    """A block of a matrix that is not zero."""

    layer: int
    head: int = 0
    matrix: str
    block: str
    shape: tuple[int, int]
    axes: list[str]
    values: Table


class Excerpt(Record):
    """The positions and words that matter: all of them for a short sequence."""

    positions: list[int]
    words: list[str]
    embedded: StreamExcerpt | None = None  # the stock toy's hard form has no stream
    layers: list[HeadExcerpt] = []
    weights: list[WeightBlock] = []


class Trace(Result):
    kind: Literal["trace"] = "trace"
    tokens: list[str]
    vocabulary: list[str]
    gains: tuple[float, float, float] | None
    hard: bool
    bos: bool
    prediction: str | None
    matched: bool
    tied: list[str]
    expected: str | None  # what counting the continuations gives; a broken circuit can differ
    continuations: dict[str, int]
    match_positions: list[int]
    probabilities: dict[str, float]
    attention: list[float]  # the last row of the last layer's first head
    circuit: dict[str, Any] | None = None  # as in a toy file, if one was given
    excerpt: Excerpt
    more_examples: list["Trace"] = []

    @property
    def labels(self) -> list[str]:
        """The token at each position."""
        return ["<s>", *self.tokens] if self.bos else self.tokens


class ToyFile(Result):
    """A toy's file, or with none named the list of those that ship."""

    kind: Literal["toy"] = "toy"
    name: str | None
    text: str
    circuit: dict[str, Any] | None
