"""The circuit across a run's checkpoints."""

from typing import Literal

from headsmith.results.base import ModelResult, ProbeRecord, Record
from headsmith.results.likeness import Among, Table
from headsmith.results.scores import Chance, HeadScores

PARTS = ("shift", "match", "copy")


class Point(Record):
    """One checkpoint. A missing one has no figures."""

    step: int
    name: str
    status: Literal["ok", "missing", "duplicate"]
    note: str | None = None
    commit: str | None = None
    fingerprint: str | None = None
    induction: float | None = None  # the best head's
    previous_token: float | None = None
    copy_accuracy: float | None = None
    loss: float | None = None
    likeness: dict[str, float] = {}  # of the heads that are followed, by part
    heads: dict[str, HeadScores] = {}
    excerpts: dict[str, Table] = {}


class Crossing(Record):
    """Where a figure first passes half its final value, or half its peak if it then collapsed."""

    after: int | None  # the last step below; null if the first checkpoint is already past
    by: int
    half: float


class Timeline(ModelResult):
    """`model` is the last sound checkpoint, whose heads are the ones followed."""

    kind: Literal["timeline"] = "timeline"
    source: str
    revisions: list[str] | None
    refined: bool
    scores_only: bool
    probes: ProbeRecord
    chance: Chance
    previous_token_heads: list[str]
    induction_heads: list[str]
    stand_ins: bool
    copy_among: Among  # as in a finding
    token_labels: list[str]
    checkpoints: list[Point]
    not_opened: int
    transition: Crossing | None
    parts: dict[str, Crossing | None]
    formed_first: list[str] = []  # only in old results: the three scores are not of one kind
    monotone: bool | None  # null if bisection saw no fall, but did not open every checkpoint
    summary: list[str]
