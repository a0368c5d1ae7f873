"""The main result: the circuit, its proof and its likeness to the hand-built one."""

from collections.abc import Mapping
from typing import Literal

from pydantic import PrivateAttr

from headsmith.errors import HeadsmithError
from headsmith.results.base import Estimate, ProbeRecord, Record
from headsmith.results.circuit import Circuit, Evidence, Input, Proof
from headsmith.results.likeness import KindScores, Likeness, Matrices
from headsmith.results.prompts import PromptStudy
from headsmith.results.scan import Copying, Scored


class PrefixProbes(Record):
    tokens: list[list[int]]  # each ends in a repeat of the longest length
    spares: list[
        list[int]
    ]  # take the place of the repeat's first token: where it first came, and again
    patched: int  # the first so many sequences gave the earlier-token edges


class PrefixScores(Record):
    copy_accuracy: float
    copy_accuracy_ci: float | None
    induction: dict[str, float]
    induction_ci: dict[str, float | None]

    @classmethod
    def of(cls, accuracy: Estimate, induction: Mapping[str, Estimate]) -> "PrefixScores":
        return cls(
            copy_accuracy=accuracy.value,
            copy_accuracy_ci=accuracy.half_width,
            induction={head: score.value for head, score in induction.items()},
            induction_ci={head: score.half_width for head, score in induction.items()},
        )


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
    likeness: Likeness | None
    unread_weights: str | None = None  # why there are no edges, direct effects or likeness
    prompts: PromptStudy | None = None
    by_prefix: dict[str, PrefixScores] = {}  # by how many tokens match
    prefix_probes: PrefixProbes | None = None
    by_tokens: dict[str, KindScores] = {}
    scope: dict[str, str] = {}  # in words: "prefix" and "tokens"
    _matrices: Matrices | None = PrivateAttr(default=None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Finding) and self.to_dict() == other.to_dict()

    @property
    def matrices(self) -> Matrices:
        """The full shift, match and copy matrices, and the blocks' bases."""
        if self.unread_weights:
            raise HeadsmithError(f"This model's weights could not be read: {self.unread_weights}")
        if self._matrices is None:
            raise HeadsmithError(
                "A saved result keeps only 64 × 64 excerpts, under .likeness. "
                "Run find again for the full matrices."
            )
        return self._matrices
