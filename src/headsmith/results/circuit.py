"""The circuit that `find` names, and its proof."""

from typing import Literal

from pydantic import Field

from headsmith.results.ablation import Effect
from headsmith.results.base import Estimate, Record

Input = Literal["query", "key", "value"]
Verdict = Literal["present", "other", "absent", "inconclusive"]
HeadRole = Literal[
    "previous_token",
    "earlier_token",
    "induction",
    "suppressing",
    "supporting",
    "minor",
    "look_alike",
    "none",
]


class Wire(Record):
    """From a head, "embed", "mlp.N" or "mixer.N" into one input of a head."""

    source: str = Field(validation_alias="from", serialization_alias="from")
    target: str = Field(validation_alias="to", serialization_alias="to")
    input: Input


class Edge(Wire):
    effect: float
    effect_ci: float | None  # the half-width of its 95% interval
    # For previous-token heads into a key: what this one restores once all of them are patched.
    effect_without_backups: float | None = None
    # For the embedding and MLPs: the effect with the start token's position left out of the patch.
    effect_beyond_start: float | None = None

    @property
    def from_head(self) -> bool:
        return self.source[0].isdigit()

    @property
    def weight(self) -> float:
        """The effect that best says how much the edge matters."""
        if self.effect_beyond_start is not None:
            return min(self.effect, self.effect_beyond_start)
        return max(self.effect, self.effect_without_backups or 0)


class Circuit(Record):
    verdict: Verdict
    reason: str
    previous_token_heads: list[str]
    induction_heads: list[str]
    edges: list[Edge]
    named: list[str]  # members that the user chose, and not the search
    suppressing_heads: list[str]
    supporting_heads: list[str]
    minor_heads: list[str]
    look_alike_heads: list[str]
    # The share of the members' induction score lost with all previous-token members patched out.
    fed: float | None
    # In a hybrid: the convolutions and recurrences that feed the keys, and `fed` with all of those.
    mixers: list[str] = []
    fed_with_mixers: float | None = None
    tokens_needed: dict[str, int] = {}  # that must match, for each induction head
    # Heads that bring the token before last to those that need it; a previous-token head may be
    # one. An effect here is a share of the attention that the second matching token wins.
    earlier_token_heads: list[str] = []
    earlier_token_edges: list[Edge] = []


class Gaze(Record):
    """Where a head most attends from the scored positions, the start token aside."""

    back: int
    back_share: float
    after_match: int  # counted from the current token's earlier occurrence: induction is 1
    after_match_share: float


class Evidence(Record):
    role: HeadRole = "none"
    direct_effect: Estimate | None
    guess: float | None = None  # from gradients, in damage: never a measurement
    screened: Effect | None = None  # removed alone, on a few search probes
    alone: Effect | None = None  # removed alone, on the confirmation probes
    restores: Estimate | None = None  # damage undone by putting it back, its group being removed
    confirmed: bool | None = None
    gaze: Gaze | None = None


class Control(Record):
    heads: list[str]
    same_layers: bool
    effect: Effect


class Necessity(Record):
    heads: list[str]
    effect: Effect
    controls: list[Control]
    control_median: float | None  # of damage
    control_max: float | None
    smear: list[Effect]  # with the first 1, 2, 3… of `heads` removed
    carriers: int | None  # how many of them do 90% of what all do


class Sufficiency(Record):
    members_only: Effect
    kept: float | None  # 1 - damage
    returned: list[str] | None  # other heads that, put back, bring `kept` to 0.9
    kept_with_returned: float | None
    hand_built_patterns: Effect | None


class Proof(Record):
    necessity: dict[str, Necessity]  # "induction" and "previous_token"
    all_members: Effect
    unexplained: float | None  # 1 - the damage from removing all members
    sufficiency: Sufficiency
