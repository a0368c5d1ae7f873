"""One sequence followed through the hand-built circuit."""

from typing import Literal

from headsmith.results.base import Record, Result

Table = list[list[float]]
BLOCK_NAMES = {"what_i_am": "what I am", "before_me": "before me", "where_i_am": "where I am"}


class StreamExcerpt(Record):
    """Rows are the excerpt's positions; columns are its words, or its positions."""

    what_i_am: Table
    before_me: Table
    where_i_am: Table


class LayerExcerpt(Record):
    """What the last position does in one layer."""

    query: list[float]
    keys: Table
    scores: list[float]
    weights: list[float]
    stream: StreamExcerpt


class WeightBlock(Record):
    """The only block of a matrix that is not zero."""

    layer: int
    matrix: str
    block: str
    shape: tuple[int, int]
    values: Table


class Excerpt(Record):
    """The positions and words that matter: all of them for a short sequence."""

    positions: list[int]
    words: list[str]
    embedded: StreamExcerpt | None = None  # hard attention has no stream
    layers: list[LayerExcerpt] = []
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
    attention: list[float]
    excerpt: Excerpt
    more_examples: list["Trace"] = []

    @property
    def labels(self) -> list[str]:
        """The token at each position."""
        return ["<s>", *self.tokens] if self.bos else self.tokens
