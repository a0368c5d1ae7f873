"""A training run."""

from typing import Literal

from headsmith.results.base import Record, Result


class TrainingStep(Record):
    step: int
    loss: float  # the mean over the batches since the last checkpoint
    previous_token: float  # the best head's, on default probes
    induction: float
    copy_accuracy: float


class Training(Result):
    kind: Literal["train"] = "train"
    out: str
    options: dict[str, str | int]
    curve: list[TrainingStep]
