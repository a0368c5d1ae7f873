"""A model with hand-built weights in place of learned ones."""

from typing import Literal, get_args

from headsmith.results.base import Estimate, ModelResult, ProbeRecord, Record

Part = Literal["shift", "match", "both", "copy", "toy"]
PARTS = get_args(Part)


class Standing(Record):
    copy_accuracy: Estimate
    copy_loss: Estimate
    prose_loss: Estimate


class HeadSetting(Record):
    prefix: int = 1  # tokens that the match was solved to compare
    gain: float | None = None  # the score of a typical match
    rest: float | None = None  # the start token's score, as a share of that
    loudness: float | None = None  # what the copy adds to a typical word's logit, over all heads


class Trial(Record):
    """One setting, measured on the tuning data."""

    settings: dict[str, HeadSetting]
    standing: Standing


class Trade(Record):
    accuracy: dict[str, Estimate]  # unseen, usual and, where they can be had, rare and one_token
    prose_rise: Estimate  # over the original, window by window


class VolumeControl(Record):
    """The trained heads and the grafted ones at several volumes, on the data that judges."""

    scales: list[float]
    trained: list[Trade]
    grafted: Trade
    grafted_scales: list[float] = []
    grafted_curve: list[Trade] = []
    lead: dict[str, Estimate]  # the graft's accuracy less their best at no more prose loss


class Graft(ModelResult):
    """`model` is the source. The three standings are on data kept out of fitting and tuning."""

    kind: Literal["graft"] = "graft"
    out: str
    fingerprint: str
    part: Part
    allow: float | None
    previous_token_heads: list[str]
    induction_heads: list[str]
    removed: list[str] = []  # the other members, for the toy
    kept_keys: dict[str, list[str]]  # heads whose key was left alone, and who shares it
    kept_values: dict[str, list[str]] = {}
    shift: dict[str, float]  # the grafted head's attention one step back
    original: Standing
    wiped: Standing
    grafted: Standing
    control: VolumeControl | None = None  # format 1 has none
    search_sequences: int
    probes: ProbeRecord
    prose: str
    field: str | None = None
    prose_tokens: int
    curve: list[Trial] = []
    chosen: int | None = None
    tuning_original: Standing | None = None
    prose_limit: float | None = None  # on the tuning prose
    notes: list[str]

    @property
    def standings(self) -> dict[str, Standing]:
        return {"original": self.original, "wiped": self.wiped, "grafted": self.grafted}
