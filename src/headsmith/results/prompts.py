"""What heads do for the user's own task."""

from typing import Literal

from headsmith.results.base import Estimate, Record

Metric = Literal["logit_difference", "log_probability"]
# What a share is a share of: the metric's lead over the corrupted prompts, the lead over the wrong
# answer, or the answer's probability.
Whole = Literal["corruption", "lead", "probability"]


class PromptEffect(Record):
    heads: list[str]
    role: Literal["group", "control", "head"]
    change: Estimate  # in the metric
    accuracy: Estimate  # afterwards
    share: Estimate | None  # of the task that is lost; null if the model does not do the task


class PromptCase(Record):
    number: int  # from 1: the line, or the place in an array
    prompt: str  # its end, if it is long
    answer: str
    intact: float
    change: float


class PromptStudy(Record):
    """Intervals are over prompts."""

    source: str
    fingerprint: str  # of the token ids
    count: int
    paired: int  # prompts that have a corrupted one
    spaced: int  # prompts whose answer was given the space that it lacked
    metric: Metric
    intact: float
    intact_ci: float | None
    accuracy: Estimate  # every token of the answer comes first
    corrupted: Estimate | None  # the metric on the corrupted prompts, if all have one
    share_of: Whole | None
    changes: dict[str, float]
    details: dict[str, PromptEffect]
    controls: list[PromptEffect]
    # The heads that the answer is about, and the prompts that removing them hurts most and least.
    subject: str | None
    most_hurt: list[PromptCase]
    least_hurt: list[PromptCase]

    def largest(self, count: int) -> list[str]:
        """The groups, and then the heads that move the metric most."""
        return sorted(
            self.details,
            key=lambda name: (self.details[name].role != "group", -abs(self.changes[name])),
        )[:count]
