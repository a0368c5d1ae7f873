"""A head's three attention scores."""

from collections.abc import Mapping
from typing import Any

from headsmith.results.base import Estimate, Record


class Chance(Record):
    previous_token: float
    duplicate_token: float
    induction: float


class HeadScores(Chance):
    """Each `_ci` is the half-width of the score's 95% interval over sequences."""

    previous_token_ci: float | None
    duplicate_token_ci: float | None
    induction_ci: float | None

    @classmethod
    def of(cls, scores: Mapping[Any, Estimate]) -> "HeadScores":
        values = {role: score.value for role, score in scores.items()}
        return cls.model_validate(
            values | {f"{role}_ci": score.half_width for role, score in scores.items()}
        )
