"""The heads on the user's own text and prompts."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

import numpy as np

from headsmith.results.base import ModelRecord
from headsmith.results.circuit import Circuit
from headsmith.results.prompts import PromptEffect, PromptStudy
from headsmith.results.text import Passage, TextLoss, TextStudy
from headsmith.views import charts
from headsmith.views.accounts.shared import score_records
from headsmith.views.document import (
    Block,
    Choice,
    Detail,
    Figure,
    Group,
    Prose,
    Quote,
    Row,
    Section,
    Table,
)
from headsmith.views.text import Interval, counted, interval, listed, number

_FEW_WINDOWS = 5
_CURVES = {"by_prefix": "tokens matched", "by_distance": "distance to the match"}
_METRICS = {"logit_difference": "lead over the wrong answer", "log_probability": "log probability"}
_WHOLES = {
    "corruption": "what the prompts give over the corrupted ones",
    "lead": "the lead",
    "probability": "the answer's probability",
}


def text_section(study: TextStudy | None, induction: Sequence[str] = ()) -> Section | None:
    if study is None:
        return None
    counts = study.counts
    heads = list(induction or sorted(study.heads, key=lambda h: -study.heads[h].induction))[:6]
    notes = [counted(counts.cuts, "cut"), f"{counts.skipped:,} empty skipped"]
    if counts.unknown_tokens:
        notes.append(f"{counts.unknown_tokens:,} unknown tokens")
    few = " Intervals are over windows: a longer text or a smaller --window narrows them."
    extent = (
        f"{counted(counts.tokens, 'token')} of {study.source}: "
        f"{counted(counts.documents, 'document')} in {counted(counts.windows, 'window')} of up to "
        f"{study.window} ({', '.join(notes)}). {counts.matched / counts.tokens:.0%} came before, "
        f"and an earlier match predicts {counts.predicted / counts.tokens:.0%}. Even attention "
        f"scores {number(study.chance.induction)} for induction."
        + (few if counts.windows < _FEW_WINDOWS else "")
    )
    scores = score_records(study.heads)
    best = score_records({head: study.heads[head] for head in heads[:3]})
    blocks = [
        Prose(extent),
        Table("text scores", scores, "Every head's scores on the text", brief=best),
        Detail(list(_curves(study, heads))),
        *_losses(study),
        *_passages(study),
    ]
    return Section("text", "On your text", blocks)


def _buckets(starts: Sequence[int]) -> list[str]:
    return ["1" if start == 1 else f"{start}–{2 * start - 1}" for start in starts]


def _curves(study: TextStudy, heads: Sequence[str]) -> Iterator[Block]:
    yield Prose("How much must match, and how far back", "heading")
    yield Prose(
        "The hand-built head needs one token to match, at any distance. A rising curve is a head "
        "that needs more."
    )
    records = []
    for name, measure in _CURVES.items():
        figures = []
        for where, curves in (("the text", study.curves), ("probes", study.probe_curves)):
            curve = getattr(curves, name)
            series = {head: curve.heads[head] for head in heads} | {"chance": curve.chance}
            data = charts.lines(series, ranges := _buckets(curve.buckets))
            spec = charts.chart(
                data, charts.named_axis(measure), charts.share_axis("induction score")
            )
            figures.append(Figure(f"{where}: {measure}", spec, f"On {where}."))
            records += [
                {"on": where, "by": measure, "range": bucket, "positions": curve.counts[n]}
                | {column: values[n] for column, values in series.items()}
                for n, bucket in enumerate(ranges)
            ]
        yield Row(figures)
    yield Table("text curves", records, "The curves, as a table")


def _loss_columns(loss: TextLoss) -> dict[str, Any]:
    return {
        "all tokens": loss.overall,
        "predicted by a match": loss.predicted,
        "the rest": loss.rest,
        "late minus early": loss.late_minus_early,
    }


def _losses(study: TextStudy) -> Iterator[Block]:
    effects, intact = study.effects, _loss_columns(study.loss)
    controls = [name for name, effect in effects.items() if effect.role == "control"]
    main = sorted(
        (name for name in effects if name not in controls),
        key=lambda name: (effects[name].role != "group", -abs(effects[name].rise.overall.value)),
    )
    rises = {n: {"rise in loss without": n, **_loss_columns(e.rise)} for n, e in effects.items()}
    worst = sorted(controls, key=lambda name: -effects[name].rise.overall.value)[:1]
    loss = {
        n: np.add(study.loss.by_position, e.rise.by_position).tolist() for n, e in effects.items()
    }
    places = _buckets(study.positions)
    data = [
        charts.line("controls", places, loss[name], None, showlegend=not n, legendgroup="controls")
        for n, name in enumerate(controls)
    ]
    series = {f"without {name}": loss[name] for name in main[:3]}
    data += charts.lines({"intact": study.loss.by_position, **series}, places)
    spec = charts.chart(
        data, charts.named_axis("position in the window"), charts.axis("loss, nats")
    )
    yield Detail([Prose("In-context learning", "heading")])
    yield Figure("loss by position", spec, "The mean loss at each position.")
    yield Table("text loss", [{"loss, nats": "intact", **intact}])
    brief = [rises[name] for name in (*main[:3], *worst)]
    yield Table("text effects", [*rises.values()], signed=list(intact), brief=brief)
    yield Prose(_learning(study), "note")


def _learning(study: TextStudy) -> str:
    change, (first, last) = study.loss.late_minus_early, study.late
    if change is None:
        return "The windows are too short to compare the loss early and late in them."
    late, early = (f"{low} to {high}" for low, high in (study.late, study.early))
    said = f"Late is positions {late}, and early {early}, in the same windows."
    if not first <= 500 <= last:
        return f"{said} The usual measure of in-context learning needs windows of 512 tokens."
    if change.high is not None and change.high < 0:
        return f"{said} The difference is clearly below zero: the model learns from its context."
    return f"{said} The difference is not clearly below zero, so it shows no in-context learning."


def _passages(study: TextStudy) -> Iterator[Block]:
    def quotes(name: str, verb: str, found: list[Passage]) -> Block:
        nats = ("" if p.nats is None else f" ({p.nats:+.2f} nats without)" for p in found)
        first, *rest = (Quote(f"{name} {verb}{n}", p) for n, p in zip(nats, found, strict=True))
        return Group([first, Detail(rest)])

    options = {
        name: [Row([quotes(name, verb, found) for verb, found in kinds if found])]
        for name, kinds in study.passages.items()
        if any(found for _, found in kinds)
    }
    if options:
        yield Detail([Prose("Passages", "heading")])
        yield Prose(
            "Marked are the token ⟨attended⟩ to, the [current] one, and → the next.", "note"
        )
        yield Choice("passages", "Passages of", options, brief=True)


def prompt_section(
    study: PromptStudy | None,
    model: ModelRecord,
    circuit: Circuit | None = None,
    zero: bool = False,
) -> Section | None:
    if study is None:
        return None

    def record(effect: PromptEffect) -> dict[str, Any]:
        name = ", ".join(effect.heads) if effect.role == "control" else listed(effect.heads, 4)
        if circuit and effect.role == "group":
            name = "induction" if effect.heads[0] in circuit.induction_heads else "previous-token"
            name += " heads"
        measures = {"change": effect.change, "share lost": effect.share}
        return {"removed": name, **measures, "accuracy": effect.accuracy}

    metric, size = _METRICS[study.metric], len(study.details)
    corrupted = f" ({interval(study.corrupted)} on the corrupted ones)" if study.corrupted else ""
    spaced = f" In {study.spaced:,}, a space was put before the answer." if study.spaced else ""
    blocks: list[Block | None] = [
        Prose(
            f"{counted(study.count, 'prompt')} from {study.source}. The answer's {metric} is "
            f"{interval(Interval(study.intact, study.intact_ci))}{corrupted}, and top-1 accuracy "
            f"is {interval(study.accuracy)}.{spaced}"
        ),
        Prose(_carried(study), "answer") if circuit else None,
    ]
    records = [record(study.details[name]) for name in study.largest(size)]
    if records:
        names, changes = ([r[column] for r in records[:20]] for column in ("removed", "change"))
        caption = f"The largest changes in the {metric}, with 95% intervals over prompts."
        spec = charts.bars({"": changes}, names, "removed", "change, nats")
        folded, brief = "Every effect" if size > 20 else "", records[: 6 if circuit else 12]
        blocks += [
            Figure("prompt effects", spec, caption),
            Table("prompt effects", records, folded, signed=["change"], brief=brief),
            Prose(_method(study, zero), "note"),
        ]
    if size == model.head_count:
        spec = charts.head_map(study.changes, model.layers, model.heads, "change, nats")
        blocks.append(Figure("prompt map", spec, f"The change in the {metric} without each head."))
    hurt = {"most hurt": study.most_hurt, "least hurt": study.least_hurt}
    cases = [{"which": kind, **dict(case)} for kind, found in hurt.items() for case in found]
    blocks += [
        Table(
            "prompt controls", list(map(record, study.controls)), "Each control", signed=["change"]
        ),
        Table("prompts", cases, signed=["change"], brief=cases[:: len(study.most_hurt) or 1]),
    ]
    return Section("prompts", "On your prompts", blocks)


def _method(study: PromptStudy, zero: bool) -> str:
    mean, swapped = "its mean over the prompts", "what it does on the corrupted prompt"
    partly = f"{swapped} where there is one, and else {mean}" if study.paired else mean
    outputs = "zero" if zero else swapped if study.paired == study.count else partly
    share = f" A share is of {_WHOLES[study.share_of]}." if study.share_of else ""
    changes = [control.change.value for control in study.controls]
    if changes:
        share += (
            f" Controls change it by {median(changes):+z.2f}, and at worst {min(changes):+z.2f}."
        )
    return f"A removed head outputs {outputs}.{share}"


def _carried(study: PromptStudy) -> str:
    if study.subject is None:
        return "No induction head was found, so none carries this task."
    effect = study.details[study.subject]
    heads = counted(len(effect.heads), "induction head")
    moved = f"{number(study.intact)} to {number(study.intact + effect.change.value)}"
    said = f"Removing the {heads} takes the {_METRICS[study.metric]} from {moved}"
    if effect.share is None or study.share_of is None:
        return f"{said}. The model does not clearly do this task, so no share is given."
    error = "" if effect.share.half_width is None else f" ± {effect.share.half_width:.0%}"
    shares = [control.share.value for control in study.controls if control.share]
    against = f", against at most {max(0, *shares):.0%} for as many other heads" if shares else ""
    carried = f"{effect.share.value:z.0%}{error} of {_WHOLES[study.share_of]}"
    return f"{said}: they carry {carried}{against}."
