"""A model with hand-built weights in place of learned ones."""

from typing import Literal, get_args

from headsmith.results.base import Estimate, ModelResult, ProbeRecord, Record

Part = Literal["shift", "match", "both"]
PARTS = get_args(Part)


class Standing(Record):
    copy_accuracy: Estimate
    copy_loss: Estimate
    prose_loss: Estimate


class HeadSetting(Record):
    prefix: int  # tokens that the match was solved to compare
    gain: float  # the score of a typical match
    rest: float  # the start token's score, as a share of that


class Trial(Record):
    """One setting of the match, measured on the tuning data."""

    settings: dict[str, HeadSetting]
    standing: Standing


class Trade(Record):
    accuracy: dict[str, Estimate]  # unseen, usual and, where they can be had, rare and one_token
    prose_rise: Estimate  # over the original, window by window


class Control(Record):
    """The trained induction heads at several volumes, on the data that judges the graft."""

    scales: list[float]
    trained: list[Trade]
    grafted: Trade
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
    kept_keys: dict[str, list[str]]  # heads whose key was left alone, and who shares it
    shift: dict[str, float]  # the grafted head's attention one step back
    original: Standing
    wiped: Standing
    grafted: Standing
    control: Control | None = None  # a shift alone has none, nor has format 1
    search_sequences: int
    probes: ProbeRecord
    prose: str
    field: str | None = None
    prose_tokens: int
    curve: list[Trial]
    chosen: int | None
    tuning_original: Standing | None
    prose_limit: float | None  # on the tuning prose
    notes: list[str]

    @property
    def standings(self) -> dict[str, Standing]:
        return {"original": self.original, "wiped": self.wiped, "grafted": self.grafted}
