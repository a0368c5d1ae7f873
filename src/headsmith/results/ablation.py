"""What removing heads does."""

from typing import Literal, get_args

from headsmith.results.base import Estimate, ModelRecord, ModelResult, ProbeRecord, Record
from headsmith.results.prompts import PromptStudy
from headsmith.results.scan import Copying
from headsmith.results.text import TextStudy

Method = Literal["mean", "resample", "zero"]
METHODS = get_args(Method)


class Effect(Record):
    loss_rise: Estimate  # nats, on the repeated tokens
    accuracy: Estimate  # copy accuracy after the change
    accuracy_change: Estimate
    # 0 at the intact loss, 1 at the loss with nothing to copy; null if the model does not copy.
    damage: Estimate | None


class Borrowed(Record):
    """The saved `find` that the heads came from."""

    model: ModelRecord
    fine_tune: bool  # other weights of the same shape
    induction_there: float  # the induction heads' mean score
    induction_here: float


class SavedModel(Record):
    out: str
    fingerprint: str
    means_over: Literal["probes", "text", "prompts"] | None  # null for zero


class Ablation(ModelResult):
    kind: Literal["ablate"] = "ablate"
    probes: ProbeRecord
    method: Method
    each: bool
    donors: list[list[int]] | None  # under "resample", where each sequence's outputs came from
    copy_accuracy: float
    copying: Copying
    no_repeat: Copying
    out_of_reach: list[int]
    effects: dict[str, float]
    details: dict[str, Effect]
    text: TextStudy | None = None
    prompts: PromptStudy | None = None
    scale: float = 0.0  # multiplies each head's departure from its mean; 0 removes it
    circuit: Borrowed | None = None
    saved: SavedModel | None = None

    def largest(self, count: int = 5) -> list[str]:
        """The removals that move the loss most."""
        return sorted(self.effects, key=lambda name: -abs(self.effects[name]))[:count]
