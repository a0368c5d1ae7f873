"""Models side by side, and what changed between those of one shape."""

from collections.abc import Mapping, Sequence
from typing import Any

from headsmith.results.comparison import Change, Compared, Comparison, Pair
from headsmith.views import charts
from headsmith.views.accounts import shared
from headsmith.views.document import (
    Block,
    Choice,
    Document,
    Facts,
    Figure,
    Prose,
    Row,
    Section,
    Table,
)
from headsmith.views.text import Interval, counted, listed, spoken

_NAMES = {
    "previous_token_damage": "previous-token damage",
    "copy_best": "best head's copy",
    "copy_ceiling": "ceiling",
}
_MEMBERS = ("previous token", "earlier token", "induction, one token", "induction, more tokens")
_BRIEF = ["model", "heads", "damage", "at 1", "shift", "match", "copy together", "ceiling"]
_MOST_CHANGES = 5


def _name(figure: str) -> str:
    return _NAMES.get(figure, spoken(figure.replace("by_prefix.", "at ")))


def _cell(one: Compared, figure: str) -> Interval | None:
    value = one.figures.get(figure)
    return None if value is None else Interval(value, one.intervals.get(figure))


def of_comparison(comparison: Comparison) -> Document:
    models = comparison.models
    measured = [one for one in models if one.model]
    figures = dict.fromkeys(name for one in measured for name in one.figures)
    records: list[dict[str, Any]] = [
        {"model": one.label, "verdict": one.verdict or "missing"}
        | {"heads": len(one.induction_heads) if one.model else None, "90% of it by": one.carriers}
        | {_name(figure): _cell(one, figure) for figure in figures}
        for one in models
    ]
    main = [{name: record[name] for name in _BRIEF if name in record} for record in records]
    brief = [{n: getattr(cell, "value", cell) for n, cell in record.items()} for record in main]
    odd = {
        one.label: f"{(one.verdict or 'missing').capitalize()}. {one.note or ''}"
        for one in models
        if one.note or one.verdict != "present"
    }
    key = (
        "Heads are induction heads, and damage is from removing them. “At 1” is copy accuracy "
        "after one matching token. Shift is a strength; match, copy and ceiling are shapes."
    )
    members = [
        {"model": one.label} | {spoken(name): value for name, value in member}
        for one in measured
        for member in one.members
    ]
    blocks = [
        Table("", main, brief=brief),
        Prose(key, "note"),
        Facts(odd),
        Row([_likeness(measured), _copy(measured)]),
        Row([_damage(measured), _lengths(measured)]),
        _members(measured),
        Table("models", records, "Every figure"),
        Table("members", members, "Every member"),
    ]
    named = [one.source or f"{one.label}.json" for one in models]
    notes = [
        f"{one.label} came from Python: save its finding first." for one in models if not one.source
    ]
    sections = [
        Section("answer", "Side by side", blocks, terms=["shape", "strength"]),
        *(_pair(number, pair, measured) for number, pair in enumerate(comparison.pairs)),
        shared.repeat_section(comparison, named, comparison.options, notes),
    ]
    seeds = listed(dict.fromkeys(str(one.seed) for one in measured))
    setting = "{sequences} {probe} probes of {length} {tokens} tokens".format_map(
        measured[0].settings
    )
    setting = f"{'measured in different ways' if comparison.unlike else setting}, seed {seeds}"
    subject = counted(len(models), "model")
    return Document(f"The induction circuits of {subject}", subject, setting, sections)


def _by_model(models: Sequence[Compared], data: list[charts.Spec], x: charts.Spec) -> charts.Spec:
    """Each model has a row, at its place in the list."""
    ticks = {
        "tickvals": list(range(len(models))),
        "ticktext": [charts.label(m.label) for m in models],
    }
    y = charts.axis(
        "", range=[len(models) - 0.4, -0.6], zeroline=False, ticklabelstandoff=6, **ticks
    )
    return charts.chart(data, x, y, 130 + 38 * len(models), showlegend=True)


def _dots(models: Sequence[Compared], figures: Sequence[str], unit: str) -> charts.Spec:
    data = []
    for index, figure in enumerate(figures):
        errors = {"array": [m.intervals.get(figure) for m in models], "thickness": 1.2, "width": 0}
        values = [one.figures.get(figure) for one in models]
        rows = [row + 0.2 * (index - (len(figures) - 1) / 2) for row in range(len(models))]
        style: dict[str, Any] = {
            "mode": "markers",
            "size": 8,
            "error_x": errors,
            "hoverinfo": "x+name",
        }
        data.append(charts.line(_name(figure), values, rows, index, **style))
    return _by_model(models, data, charts.axis(unit, rangemode="tozero"))


def _likeness(models: Sequence[Compared]) -> Figure:
    spec = _dots(models, ["shift", "match", "match_strength"], "score")
    caption = "The shift and the match, with 95% intervals. The hand-built circuit has 1 in each."
    return Figure("shift and match", spec, caption)


def _copy(models: Sequence[Compared]) -> Figure:
    spec = _dots(models, ["copy_best", "copy_together", "copy_ceiling"], "shape")
    caption = "The copy against the whole vocabulary: one trained head, all, and one fitted head."
    return Figure("copy", spec, caption)


def _damage(models: Sequence[Compared]) -> Figure:
    spec = _dots(models, ["damage", "previous_token_damage"], "damage")
    return Figure("damage", spec, "Copying lost without the induction or the previous-token heads.")


def _lengths(models: Sequence[Compared]) -> Figure:
    lengths = sorted({length for one in models for length in one.by_prefix}, key=int)
    data = [
        charts.line(one.label, lengths, [_cell(one, f"by_prefix.{n}") for n in lengths], index)
        for index, one in enumerate(models)
    ]
    x, y = charts.named_axis("tokens that match"), charts.share_axis("copy accuracy")
    spec = charts.chart(data, x, y, 130 + 38 * max(5, len(models)), showlegend=True)
    return Figure("by prefix", spec, "Copy accuracy by matching length. The toy has 1 throughout.")


def _members(models: Sequence[Compared]) -> Figure:
    """A mark's area counts the heads of its kind in that layer."""
    marks: dict[str, dict[tuple[float, int], list[str]]] = {kind: {} for kind in _MEMBERS}
    for row, one in enumerate(models):
        for member in one.members:
            kind = spoken(member.kind)
            if member.kind == "induction":
                kind = (
                    _MEMBERS[2 if member.tokens_needed == 1 else 3]
                    if member.tokens_needed
                    else kind
                )
            marks.setdefault(kind, {}).setdefault((member.depth, row), []).append(member.head)
    data = [
        charts.line(
            kind,
            [depth for depth, _ in places],
            [row + 0.18 * (index - 1.5) for _, row in places],
            index,
            mode="markers",
            size=[7 * len(heads) ** 0.5 for heads in places.values()],
            text=list(map(listed, places.values())),
            hoverinfo="text",
        )
        for index, (kind, places) in enumerate(marks.items())
        if places
    ]
    spec = _by_model(models, data, charts.axis("depth, as a share of the layers", range=[0, 1]))
    return Figure("members", spec, "Members by depth and kind. A mark's area counts its heads.")


def _change(change: Change) -> dict[str, Any]:
    return {
        "before": change.before,
        "after": change.after,
        "change": change.after - change.before,
        "noise": change.noise,
        "beyond noise": change.beyond_noise,
    }


def _pair(number: int, pair: Pair, models: Sequence[Compared]) -> Section:
    title = f"{pair.other} against {pair.base}"
    figures = [{"figure": _name(name), **_change(change)} for name, change in pair.figures.items()]
    heads = [
        {"head": head, "measure": spoken(measure), **_change(change)}
        for head, changes in pair.heads.items()
        for measure, change in changes.items()
    ]
    clear = sorted((r for r in heads if r["beyond noise"]), key=lambda r: -abs(r["change"]))
    moved = [str(record["figure"]) for record in figures if record["beyond noise"]]
    said = (
        f"Figures that differ by more than the probes' noise: {listed(moved)}. Heads that do: "
        f"{len({record['head'] for record in clear})} of {len(pair.heads)}."
    )
    facts = {}
    for role, overlap in pair.overlap.items():
        parts = {
            "lost": overlap.lost,
            "gained": overlap.gained,
            "beyond noise": overlap.beyond_noise,
        }
        changed = [
            f"{name}: {listed(own)}"
            for name, own in parts.items()
            if overlap.lost or overlap.gained
        ]
        facts[shared.GROUPS[role].capitalize()] = "; ".join(
            [f"{len(overlap.shared)} shared", *changed]
        )
    blocks: list[Block] = [
        Prose(said),
        Facts(facts),
        Table(f"figures: {title}", figures, signed=["change"], brief=[]),
        Choice(f"change{number}", "Change in", _change_maps(title, heads, models, pair.base)),
        Table(f"heads: {title}", heads, signed=["change"], on_page=False, brief=[]),
        Table("", clear, signed=["change"], brief=clear[:_MOST_CHANGES]),
    ]
    return Section(f"pair{number}", title, blocks, brief=number < 2)


def _change_maps(
    title: str, heads: Sequence[Mapping[str, Any]], models: Sequence[Compared], base: str
) -> dict[str, list[Figure]]:
    (model,) = (one.model for one in models if one.label == base and one.model)
    maps = {}
    for measure in dict.fromkeys(record["measure"] for record in heads):
        values = {r["head"]: r["change"] for r in heads if r["measure"] == measure}
        spec = charts.head_map(values, model.layers, model.heads, "change")
        maps[measure] = [Figure(f"{measure}: {title}", spec, f"Each head's change in {measure}.")]
    return maps
