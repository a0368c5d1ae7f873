"""The main result: the circuit, its proof and its likeness to the hand-built one."""

from typing import Literal

from pydantic import PrivateAttr

from headsmith.errors import HeadsmithError
from headsmith.results.base import ProbeRecord
from headsmith.results.circuit import Circuit, Evidence, Input, Proof
from headsmith.results.likeness import Likeness, Matrices
from headsmith.results.prompts import PromptStudy
from headsmith.results.scan import Copying, Scored


class Finding(Scored):
    kind: Literal["find"] = "find"
    circuit: Circuit
    no_repeat: Copying
    confirmation: ProbeRecord | None
    evidence: dict[str, Evidence]
    proof: Proof | None
    paths: dict[str, dict[Input, dict[str, float]]]  # every edge's effect: head, input, source
    not_tested: list[str]  # heads that no intervention of their own touched
    limits: list[str]
    likeness: Likeness
    prompts: PromptStudy | None = None
    _matrices: Matrices | None = PrivateAttr(default=None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Finding) and self.to_dict() == other.to_dict()

    @property
    def matrices(self) -> Matrices:
        """The full shift, match and copy matrices, and the blocks' bases."""
        if self._matrices is None:
            raise HeadsmithError(
                "A saved result keeps only 64 × 64 excerpts, under .likeness. "
                "Run find again for the full matrices."
            )
        return self._matrices
