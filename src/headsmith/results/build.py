"""The truth about a planted circuit."""

from typing import Literal, Self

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
    gains: tuple[float, float, float]
    noise_size: float  # the standard deviation added to each weight
    copy_accuracy: float
    circuit: Planted

    @model_validator(mode="after")
    def _has_a_shape(self) -> Self:
        for name in ("layers", "heads"):
            TypeAdapter(Size).validate_python(self.options.get(name))
        return self
