"""The circuit across checkpoints: its curves, and its three matrices under a slider."""

from headsmith.results.timeline import PARTS, Point, Timeline
from headsmith.views import charts
from headsmith.views.accounts import shared
from headsmith.views.document import Choice, Document, Figure, Prose, Records, Row, Section, Table
from headsmith.views.text import counted, listed, number, spoken

_SCORES = ("previous token", "induction", "copy accuracy")
_LIKENESS = (
    "Likeness to the hand-built matrices. The match and the copy are scored by shape at any "
    "strength, so their order does not show which part works first."
)


def of_timeline(timeline: Timeline) -> Document:
    source, sound = timeline.source, [p for p in timeline.checkpoints if p.status == "ok"]
    options = {
        "revisions": timeline.revisions,
        "revision": None,  # the model's is only the last checkpoint's
        "refine": timeline.refined,
        "scores_only": timeline.scores_only,
        **shared.probe_options(timeline.probes),
    }
    steps = {str(point.step): [_matrices(timeline, point)] for point in sound}
    slider = Choice("step", "Step", steps, str(sound[-1].step), slider=True)
    sections = [
        _curves(timeline),
        None if timeline.scores_only else Section("weights", "The three matrices", [slider]),
        shared.repeat_section(timeline, [source], options),
    ]
    setting = shared.setting(timeline.model, timeline.probes)
    return Document(f"How the circuit formed in {source}", source, setting, sections)


def _matrices(timeline: Timeline, point: Point) -> Row:
    figures = []
    for part, values in point.excerpts.items():
        title = f"{part.capitalize()} at step {point.step}"
        spec = charts.trained_matrix(part, values, timeline.token_labels, title, 340)
        drawn = "" if part == "shift" else f" Rows are softmaxed over {len(values)} of its tokens."
        caption = f"The {part} is {number(point.likeness[part])}.{drawn}"
        figures.append(Figure(f"{part}: step {point.step}", spec, caption))
    return Row(figures)


def _curves(timeline: Timeline) -> Section:
    points, crossing = timeline.checkpoints, timeline.transition
    band = [crossing.after, crossing.by] if crossing and crossing.after is not None else []
    parts = () if timeline.scores_only else PARTS
    records: Records = [
        {"step": p.step, "status": p.status}
        | dict(zip(_SCORES, (p.previous_token, p.induction, p.copy_accuracy), strict=True))
        | {part: p.likeness.get(part) for part in PARTS}
        | {"note": p.note or ""}
        for p in points
    ]

    def figure(name: str, series: dict[str, charts.Values], caption: str) -> Figure:
        sound = {
            label: [v if p.status == "ok" else None for v, p in zip(values, points, strict=True)]
            for label, values in series.items()
        }
        return Figure(
            name, charts.over_steps([p.step for p in points], sound, "score", band), caption
        )

    def columns(*names: str) -> dict[str, charts.Values]:
        return {name: [record[name] for record in records] for name in names}

    followed = {
        "previous_token": timeline.previous_token_heads[:2],
        "induction": timeline.induction_heads[:4],
    }
    by_head: dict[str, charts.Values] = {
        f"{head} {spoken(role)}": [getattr(p.heads.get(head), role, None) for p in points]
        for role, heads in followed.items()
        for head in heads
    }
    every_head = [
        {"step": p.step, **record}
        for p in points
        if p.status == "ok"
        for record in shared.score_records(p.heads)
    ]
    wanted = {*(point.step for point in shared.thinned(points, 21)), *band}
    note = counted(len(points) + timeline.not_opened, "checkpoint")
    note += f", {len(points)} opened." if timeline.not_opened else "."
    if parts:
        which = "best-scoring heads (it has no circuit)" if timeline.stand_ins else "circuit"
        note += (
            f" Shift, match and copy are those of the last checkpoint's {which}: "
            f"{listed(timeline.previous_token_heads)} into {listed(timeline.induction_heads)}."
        )
    best = figure(
        "scores", columns(*_SCORES), "The best head at each step. A band is the transition."
    )
    blocks = [
        *(Prose(sentence, "answer") for sentence in timeline.summary),
        Row([best, figure("likeness", columns(*parts), _LIKENESS) if parts else None]),
        figure("heads", by_head, "The leading heads of the last checkpoint."),
        Table(
            "checkpoints",
            records,
            "Every checkpoint",
            brief=[record for record in records if record["step"] in wanted],
            brief_columns=["step", *_SCORES, *parts, "status"],
        ),
        Prose(note, "note"),
        Table("heads", every_head, on_page=False, brief=[]),
    ]
    return Section("answer", "The transition", blocks)
