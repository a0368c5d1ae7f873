"""The circuit across checkpoints: its curves, and its three matrices under a slider."""

from headsmith.results.timeline import PARTS, Point, Timeline
from headsmith.views import summaries
from headsmith.views.figures.growth import over_steps
from headsmith.views.figures.likeness import matrix
from headsmith.views.page import common
from headsmith.views.page.blocks import (
    Choice,
    Document,
    Element,
    Figure,
    Prose,
    Records,
    Row,
    Section,
    Table,
)
from headsmith.views.text import number, setting

_LIKENESS = (
    "Likeness to the hand-built matrices. The match and the copy are scored by shape at any "
    "strength, so their order does not show which part works first."
)


def document(timeline: Timeline) -> Document:
    model = timeline.model.model_copy(update={"commit": None})  # a timeline takes no --revision
    arguments = [
        timeline.source,
        *common.as_options({"revisions": timeline.revisions}),
        *["--refine"] * timeline.refined,
        *["--scores-only"] * timeline.scores_only,
    ]
    arguments += common.model_options(timeline.model_copy(update={"model": model}), timeline.probes)
    return Document(
        f"How the circuit formed in {timeline.source}",
        setting(timeline.model, timeline.probes),
        [
            _curves(timeline),
            *([] if timeline.scores_only else [_matrices(timeline)]),
            common.repeat_section(timeline, arguments),
        ],
    )


def _curves(timeline: Timeline) -> Section:
    points, steps = timeline.checkpoints, [point.step for point in timeline.checkpoints]
    records: Records = [
        {
            "step": p.step,
            "status": p.status,
            "previous token": p.previous_token,
            "induction": p.induction,
            "copy accuracy": p.copy_accuracy,
            **{part: p.likeness.get(part) for part in PARTS},
            "note": p.note or "",
        }
        for p in points
    ]

    def figure(name: str, series: dict[str, list[float | None]], caption: str) -> Figure:
        sound = {
            label: [v if p.status == "ok" else None for v, p in zip(values, points, strict=True)]
            for label, values in series.items()
        }
        return Figure(name, over_steps(steps, sound, "score", timeline.transition), caption)

    def columns(*names: str) -> dict[str, list[float | None]]:
        return {name: [record[name] for record in records] for name in names}

    followed = {
        "previous_token": timeline.previous_token_heads[:2],
        "induction": timeline.induction_heads[:4],
    }
    by_head = {
        f"{head} {common.spoken(role)}": [getattr(p.heads.get(head), role, None) for p in points]
        for role, heads in followed.items()
        for head in heads
    }
    every_head = [
        {"step": p.step, **record}
        for p in points
        if p.status == "ok"
        for record in common.score_records(p.heads)
    ]
    blocks = [
        *(Prose(sentence, style="answer") for sentence in timeline.summary),
        Row(
            [
                figure(
                    "scores",
                    columns("previous token", "induction", "copy accuracy"),
                    "The best head at each step. The band is the transition.",
                ),
                *([] if timeline.scores_only else [figure("likeness", columns(*PARTS), _LIKENESS)]),
            ]
        ),
        figure("heads", by_head, "The leading heads of the last checkpoint."),
        Prose(summaries.followed(timeline, len(points)), style="note"),
        Table("checkpoints", records, folded="Every checkpoint"),
        Table("heads", every_head, shown=False),
    ]
    return Section("answer", "The transition", blocks)


def _matrices(timeline: Timeline) -> Section:
    sound = [point for point in timeline.checkpoints if point.status == "ok"]

    def at(point: Point) -> list[Element]:
        figures = []
        for part, values in point.excerpts.items():
            spec = matrix(part, values, timeline.token_labels, part.capitalize(), height=340)
            if part != "shift":  # one scale throughout, so that growth shows
                top = max(abs(value) for row in sound[-1].excerpts[part] for value in row) or 1
                spec["data"][0] |= {"zmin": -top, "zmax": top}
            figures.append(
                Figure(f"{part}: step {point.step}", spec, f"Score {number(point.likeness[part])}.")
            )
        return [Row(figures)]

    options = {str(point.step): at(point) for point in sound}
    return Section(
        "weights",
        "The three matrices",
        [Choice("step", "Step", {**options}, str(sound[-1].step), slider=True)],
    )
