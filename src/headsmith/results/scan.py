"""Every head's attention scores, and how well the model copies."""

from typing import Literal

from headsmith.results.base import Estimate, ModelResult, ProbeRecord, Record


class Chance(Record):
    previous_token: float
    duplicate_token: float
    induction: float


class HeadScores(Chance):
    """Each `_ci` is the half-width of the score's 95% interval over sequences."""

    previous_token_ci: float | None
    duplicate_token_ci: float | None
    induction_ci: float | None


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

    def top(self, score: str = "induction", count: int = 5) -> list[str]:
        """The heads with the highest `score`, best first."""
        return sorted(self.heads, key=lambda head: -getattr(self.heads[head], score))[:count]


class Scan(Scored):
    kind: Literal["scan"] = "scan"
