"""How close a model's weights are to the hand-built shift, match and copy."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic import Field

from headsmith.results.base import Estimate, Record
from headsmith.results.circuit import Edge

Table = list[list[float]]
Among = Literal["vocabulary", "probe tokens"]
EXCERPT = 64  # rows and columns of a matrix that are kept in the JSON


@dataclass(frozen=True, eq=False)
class Labelled:
    """A matrix with names: `pandas.DataFrame(m.values, m.rows, m.columns)` takes it."""

    values: np.ndarray
    rows: list[str]
    columns: list[str]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype) if copy else np.asarray(self.values, dtype)


@dataclass(frozen=True, eq=False)
class Matrices:
    """The full arrays. `match` and `copy` also hold sums, under "all>3.6" and "all"."""

    shift: dict[str, Labelled] = field(default_factory=dict)
    match: dict[str, Labelled] = field(default_factory=dict)
    copy: dict[str, Labelled] = field(default_factory=dict)
    blocks: dict[str, np.ndarray] = field(default_factory=dict)  # orthonormal columns


class Frequency(Record):
    """One rotary plane of the mean query and key."""

    radians: float  # per position; an exact step back has this phase
    phase: float
    amplitude: float  # in attention score
    share: float  # of what lifts offset 1 above offsets 0 and 2


class Shift(Record):
    score: float
    chance: float
    pattern_score: float  # the real attention one step back, on the same contexts
    # By offset, from 0: attention, and mean scores before the softmax.
    profile: list[float]
    position_profile: list[float]
    position_scores: list[float]
    content_scores: list[float]
    by_content: bool
    suppliers: list[Edge]
    frequencies: list[Frequency] | None
    no_frequencies: str | None  # why there are none
    excerpt: Table


class Diagonal(Record):
    share: float  # of rows whose largest entry is on the diagonal
    strength: float  # the mean diagonal entry: an attention score, or a logit
    margin: float  # the mean lead of the diagonal over its row's best other entry
    mass: float  # the mean softmax weight on the diagonal


class TokenMatrix(Record):
    """With only the compared tokens competing."""

    effective: Diagonal
    raw: Diagonal
    excerpt: Table


class Match(TokenMatrix):
    unrotated_share: float | None  # at distance 0, under rotary embeddings


class Unrelated(Record):
    pairs: dict[str, float]
    median: float | None
    max: float | None


class CopyStep(Record):
    head: str
    effective: Diagonal
    raw: Diagonal
    whole_vocabulary: float | None = None  # the effective share, against every token


class Subspace(Record):
    dimensions: int
    explained: float | None  # the share of the variance within it, on unseen contexts
    accuracy: float | None  # of reading the token or position from it, on unseen contexts
    chance: float


class Overlap(Record):
    blocks: tuple[str, str]
    smallest_angle: float  # degrees
    overlap: float  # the mean squared cosine, over the smaller block: 0 is orthogonal
    chance: float


Shares = dict[str, float]  # by block, and "elsewhere"


class Subspaces(Record):
    layer: int
    width: int
    blocks: dict[str, Subspace]
    no_positions: str | None  # why there is no "where I am"
    overlaps: list[Overlap]
    chance: Shares
    tables: dict[str, dict[str, Shares]]  # by head, then by matrix
    toy: dict[str, dict[str, Shares]]  # by role, then by matrix


class Composition(Record):
    query: float
    key: float
    value: float


class Grade(Record):
    """The same two questions for a shift, a match and a copy."""

    shape: Estimate  # the share of rows whose largest entry is the right one
    strength: Estimate | None  # the softmax weight on the right one, when it does the work alone


class Ceiling(Record):
    """One head with a fitted V and O."""

    shape: Estimate
    layer: int
    size: int
    fitted_on: list[int]  # none of them is among the compared tokens
    # A control: it, and the trained heads together, with inputs taken from the mean of any tokens.
    # That keeps what the compared ones have in common, such as their leading space.
    recentred: Estimate | None = None
    recentred_together: Estimate | None = None


class Misses(Record):
    share: float  # of all misses
    examples: list[tuple[str, str]]  # the token attended to, and the one raised most


class KindScores(Record):
    """On one kind of token. Each `_ci` is the half-width of a 95% interval."""

    token_ids: list[int]  # the match's competitors. Beyond the first kind, half are the copy's rows
    probes: list[list[int]]
    copy_accuracy: float
    copy_accuracy_ci: float | None
    match: dict[str, float]
    leading_match: float | None  # of the first induction head, through all its sources
    leading_match_ci: float | None
    copy_: dict[str, float] = Field(validation_alias="copy", serialization_alias="copy")
    copy_together: float
    copy_together_ci: float | None

    @property
    def copy(self) -> dict[str, float]:  # type: ignore[override]
        return self.copy_


class Answer(Record):
    form: Literal["clean", "repeated", "smeared", "faint", "other"]
    way: Literal["weak", "vocabulary"] | None = None  # how it is smeared
    k: int
    heads: list[str]
    text: str
    close: bool = False  # the form would differ at one end of the figures' intervals


class Likeness(Record):
    stand_ins: bool  # no circuit was found, so these are merely the best-scoring heads
    shift: dict[str, float]
    match: dict[str, float]
    copy_: dict[str, float] = Field(validation_alias="copy", serialization_alias="copy")
    copy_together: float
    # What competes with a token in `copy`. Format 1 had only the probes' own tokens, and added the
    # heads up without regard to how much they attend.
    copy_among: Among
    chance: float  # among the compared tokens
    answer: dict[str, Answer]
    tokens: int
    token_labels: list[str]  # the excerpts' rows and columns
    token_ids: list[int]
    excerpt_ids: list[int] | None = None  # a seeded sample of them; in 0.1.0 it was the first 64
    distance: int | None  # at which the match is taken, under rotary embeddings
    shifts: dict[str, Shift]
    matches: dict[str, Match]
    unrelated: Unrelated
    copies: dict[str, TokenMatrix]
    copy_curve: list[CopyStep]
    blocks: Subspaces
    resting: dict[str, float]
    resting_chance: float
    composition: dict[str, Composition]
    composition_chance: float
    eigenvalue_positivity: dict[str, float]  # the copying score, for every head
    vocabulary: int | None = None
    grades: dict[str, dict[str, Grade]] = {}  # by part, then as in `shifts`, `matches` and `copies`
    attention: dict[str, float] = {}  # each head's weight in the sum of the copies
    copy_ceiling: float | None = None  # null if too few tokens are left to fit on
    ceiling: Ceiling | None = None
    room: str | None = None  # what the ceiling shows, in words
    misses: dict[str, Misses] = {}

    @property
    def copy(self) -> dict[str, float]:  # type: ignore[override]
        """Under its JSON name, which pydantic would otherwise keep for a deprecated method."""
        return self.copy_
