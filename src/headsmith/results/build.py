"""The truth about a planted circuit."""

from typing import Any, Literal, Self

from pydantic import TypeAdapter, model_validator

from headsmith.results.base import Record, Result, Size
from headsmith.results.circuit import Verdict, Wire


class Planted(Record):
    verdict: Verdict
    previous_token_heads: list[str]
    induction_heads: list[str]
    edges: list[Wire]
    decoys: dict[str, str]  # head → kind
    other_route: dict[str, str]  # head → what it does


class Build(Result):
    kind: Literal["build"] = "build"
    out: str
    family: str
    fingerprint: str
    options: dict[str, str | int | float | bool | list[str] | None]
    gains: tuple[float, float, float] | None
    noise_size: float  # the standard deviation added to each weight
    copy_accuracy: float | None  # null if there are too few words for a probe
    circuit: Planted | None  # null for a toy, whose truth is its own file
    toy: dict[str, Any] | None = None
    # The most that a probability differed from the trace's, on random sequences.
    largest_difference: float | None = None

    @model_validator(mode="after")
    def _has_a_shape(self) -> Self:
        for name in ("layers", "heads"):
            TypeAdapter(Size).validate_python(self.options.get(name))
        return self
