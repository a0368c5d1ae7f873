"""Models side by side."""

import csv
import io
import re
from typing import Any, Literal

from headsmith.results.base import ModelRecord, Record, Result
from headsmith.results.circuit import Verdict

# Each is null where a model has none. `intervals` has the half-width of its 95% interval.
FIGURES = (
    "copy_accuracy",
    "damage",
    "previous_token_damage",
    "shift",
    "best_shift",
    "match",
    "match_strength",
    "copy_best",
    "copy_together",
    "copy_ceiling",
)


class Member(Record):
    head: str
    kind: Literal["previous_token", "earlier_token", "induction"]
    depth: float  # the middle of its layer, as a share of the model's layers
    tokens_needed: int | None


class Compared(Record):
    label: str
    source: str | None  # as it was named; null for an object given in Python
    status: Literal["ok", "missing"] = "ok"
    note: str | None = None  # why it is missing, or some of its figures are
    model: ModelRecord | None = None
    settings: dict[str, str | int] = {}  # all that must be alike for figures to be comparable
    seed: int | None = None
    verdict: Verdict | None = None
    previous_token_heads: list[str] = []
    induction_heads: list[str] = []
    members: list[Member] = []
    carriers: int | None = None  # how many induction heads do 90% of their damage
    copy_accuracy: float | None = None
    damage: float | None = None
    previous_token_damage: float | None = None
    by_prefix: dict[str, float] = {}  # copy accuracy; in `intervals`, "by_prefix.1" and so on
    shift: float | None = None  # of the leading previous-token head
    best_shift: float | None = None  # of any of them
    match: float | None = None  # the leading induction head's shape, through all its sources
    match_strength: float | None = None  # the most attention of any at one matching token
    copy_best: float | None = None
    copy_together: float | None = None
    copy_ceiling: float | None = None
    intervals: dict[str, float] = {}

    @property
    def figures(self) -> dict[str, float | None]:
        lengths = {f"by_prefix.{length}": value for length, value in self.by_prefix.items()}
        return {name: getattr(self, name) for name in FIGURES} | lengths


class Change(Record):
    before: float
    after: float
    noise: float  # the change that another seed of the probes could give
    beyond_noise: bool


class Membership(Record):
    shared: list[str]
    lost: list[str]
    gained: list[str]
    share: float | None  # of the heads that are members in either
    beyond_noise: list[str]  # of those lost or gained, the ones whose own figures clearly changed


class Pair(Record):
    """A model against the first of its shape that was measured in the same way."""

    base: str
    other: str
    overlap: dict[str, Membership]  # "induction" and "previous_token"
    figures: dict[str, Change]
    heads: dict[str, dict[str, Change]]  # by head, then by measure


class Comparison(Result):
    kind: Literal["compare"] = "compare"
    models: list[Compared]
    pairs: list[Pair]
    unlike: list[str]  # a sentence on each setting or definition that is not the same for all
    options: dict[str, str | int | None]  # with which the models were measured

    def to_csv(self) -> str:
        """One row for each model. A spreadsheet takes no name for a formula, number or date."""
        records = list(map(_record, self.models))
        text = io.StringIO()
        columns = dict.fromkeys(name for record in records for name in record)
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in r.items()} for r in records)
        return f"\ufeff{text.getvalue()}"  # by that mark Excel knows UTF-8


def _record(one: Compared) -> dict[str, Any]:
    names = {"label", "status", "verdict", "previous_token_heads", "induction_heads", "carriers"}
    record = one.model_dump(include=names)
    for name, value in one.figures.items():
        record |= {name: value, f"{name}_ci": one.intervals.get(name)}
    model = (
        one.model.model_dump(include={"family", "layers", "heads", "commit"}) if one.model else {}
    )
    return (
        record | model | one.settings | {"seed": one.seed, "source": one.source, "note": one.note}
    )


def _cell(value: Any) -> Any:
    if isinstance(value, list):  # bare, head 7.10 would be read as the number 7.1
        return f"[{' '.join(value)}]"
    if not isinstance(value, str):
        return value
    # In some countries a spreadsheet splits a line at these, and a new cell could be a formula.
    value = re.sub(r"([;\t\r\n])(?=[\s\"]*[=+@-])", r"\1'", value)
    return f"'{value}" if _NOT_TEXT.match(value) else value


_NOT_TEXT = re.compile(
    r"[\W\d](?<![/~])|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W?\d",
    re.IGNORECASE,
)
