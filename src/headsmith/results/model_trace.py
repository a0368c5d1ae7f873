"""One text followed through a real model's circuit, beside the toy on the same tokens."""

from typing import Literal

from headsmith.results.attention import Example
from headsmith.results.base import ModelResult, ProbeRecord, Record
from headsmith.results.trace import Trace


class TracedHead(Record):
    role: Literal["previous_token", "induction", "suppressing", "named"]
    # The position that is followed: the last, or for a previous-token head the one after the match.
    query: int
    key: int
    weight: float
    # Its direct effect on a logit at the last position; null if the weights cannot be read.
    adds_to_prediction: float | None
    adds_to_expected: float | None


class Without(Record):
    heads: list[str]
    prediction: str
    probabilities: dict[str, float]


class ModelTrace(ModelResult):
    kind: Literal["trace"] = "trace"
    text: str | None
    token_ids: list[int]
    probes: ProbeRecord | None  # on which the heads were found, unless they were named
    means_over: Literal["text", "probes"] = "probes"  # of a removed head; "probes" in old results
    chosen_by: Literal["search", "circuit", "name", "score"]
    prediction: str
    matched: bool
    expected: str | None  # what followed the last token before
    probabilities: dict[str, float]
    attention: list[float]  # the last row of the first induction head, or of the first head
    heads: dict[str, TracedHead]
    without: dict[str, Without]
    example: Example
    toy: Trace
