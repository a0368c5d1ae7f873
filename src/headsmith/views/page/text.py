"""The heads on the user's own text."""

from collections.abc import Sequence

from headsmith.results.text import Curves, TextLoss, TextStudy
from headsmith.views import reading
from headsmith.views.figures import text as figures
from headsmith.views.page import common
from headsmith.views.page.blocks import (
    Choice,
    Element,
    Figure,
    Group,
    Prose,
    Quote,
    Records,
    Row,
    Section,
    Table,
)
from headsmith.views.text import bucket, number

_MEASURES = {"by_prefix": "tokens matched", "by_distance": "distance to the match"}


def text_sections(study: TextStudy | None, induction: Sequence[str] = ()) -> list[Section]:
    if study is None:
        return []
    heads = reading.leading_heads(study, induction, 6)
    blocks = [
        Prose(reading.extent(study)),
        Table(
            "text scores",
            common.score_records(study.heads),
            folded=(
                "Every head's scores on the text (induction by chance: "
                f"{number(study.chance.induction)})"
            ),
        ),
        Prose("How much must match, and how far back", style="heading"),
        Prose(
            "The hand-built head needs one token to match, at any distance. A rising curve "
            "is a head that needs more."
        ),
        *(
            Row(
                [
                    Figure(
                        f"{where}: {measure}",
                        figures.induction(getattr(curves, name), heads, measure, where),
                        f"On {where}.",
                    )
                    for where, curves in _sources(study).items()
                ]
            )
            for name, measure in _MEASURES.items()
        ),
        Table("text curves", _curve_records(study, heads), folded="The curves, as a table"),
        *_losses(study),
        *_passages(study),
    ]
    return [Section("text", "On your text", blocks)]


def _sources(study: TextStudy) -> dict[str, Curves]:
    return {"the text": study.curves, "probes": study.probe_curves}


def _curve_records(study: TextStudy, heads: Sequence[str]) -> Records:
    return [
        {
            "on": where,
            "by": measure,
            "range": bucket(start),
            "positions": curve.counts[n],
            "chance": curve.chance[n],
        }
        | {head: curve.heads[head][n] for head in heads}
        for where, curves in _sources(study).items()
        for name, measure in _MEASURES.items()
        for curve in [getattr(curves, name)]
        for n, start in enumerate(curve.buckets)
    ]


def _loss_columns(loss: TextLoss) -> dict[str, float | None]:
    parts = {
        "all tokens": loss.overall,
        "predicted by a match": loss.predicted,
        "the rest": loss.rest,
        "late minus early": loss.late_minus_early,
    }
    return {
        key: value
        for name, part in parts.items()
        for key, value in common.columns(name, part).items()
    }


def _losses(study: TextStudy) -> list[Element]:
    records: Records = [{"nats": "loss, intact", **_loss_columns(study.loss)}]
    records += [
        {"nats": f"rise without {name}", **_loss_columns(e.rise)}
        for name, e in study.effects.items()
    ]
    figure = figures.by_position(study, reading.main_removals(study, 3))
    return [
        Prose("In-context learning", style="heading"),
        Prose(reading.learning(study)),
        Figure("loss by position", figure, "Loss by position."),
        Table("text effects", records),
    ]


def _passages(study: TextStudy) -> list[Element]:
    if not study.passages:
        return []
    options: dict[str, Sequence[Element]] = {
        head: [
            Row(
                [
                    Group([Prose("", f"{title} most"), *map(Quote, found)])
                    for title, found in (("Helps", both.helps), ("Hurts", both.hurts))
                ]
            )
        ]
        for head, both in study.passages.items()
    }
    return [
        Prose("Passages", style="heading"),
        Prose(
            "The current token is outlined, the one attended to is shaded, and the token to "
            "predict is underlined.",
            style="note",
        ),
        Choice("passages", "Head", options),
    ]
