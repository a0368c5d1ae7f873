"""Every head's attention scores, and how well the model copies."""

from typing import Literal

from headsmith.results.attention import Example
from headsmith.results.base import Estimate, ModelResult, ProbeRecord, Record
from headsmith.results.scores import Chance, HeadScores
from headsmith.results.text import TextStudy


class Copying(Record):
    accuracy: Estimate
    loss: Estimate
    loss_range: tuple[float, float]  # the best and the worst sequence


class Scored(ModelResult):
    probes: ProbeRecord
    heads: dict[str, HeadScores]
    chance: Chance
    copy_accuracy: float
    copying: Copying
    # Layers whose sliding window is shorter than the repeat, so that no head there could copy.
    out_of_reach: list[int]
    text: TextStudy | None = None
    example: Example | None = None  # null in a scan saved by 0.1.0

    def top(self, score: str = "induction", count: int = 5) -> list[str]:
        """The heads with the highest `score`, best first."""
        return sorted(self.heads, key=lambda head: -getattr(self.heads[head], score))[:count]


class Scan(Scored):
    kind: Literal["scan"] = "scan"
