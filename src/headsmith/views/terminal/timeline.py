"""The circuit across checkpoints."""

from headsmith.results.timeline import PARTS, Timeline
from headsmith.views import summaries
from headsmith.views.terminal.pieces import BLANK, Parts, heading, line, table, thinned
from headsmith.views.text import number


def parts(timeline: Timeline) -> Parts:
    yield from heading(timeline.model, timeline.probes, [])
    crossing = timeline.transition
    wanted = {point.step for point in thinned(timeline.checkpoints, 21)}
    wanted |= {crossing.after or 0, crossing.by} if crossing else set()
    shown = () if timeline.scores_only else PARTS
    rows = [
        [
            str(p.step),
            *map(
                number,
                (p.previous_token, p.induction, p.copy_accuracy, *map(p.likeness.get, shown)),
            ),
            p.status if p.status != "ok" else ("unchanged" if p.note else ""),
        ]
        for p in timeline.checkpoints
        if p.step in wanted
    ]
    headers = ["step", "previous token", "induction", "copy accuracy", *shown, ""]
    yield from (
        BLANK,
        table(headers, rows, range(len(headers) - 1)),
        line(summaries.followed(timeline, len(rows)), "dim"),
        BLANK,
    )
    yield from map(line, timeline.summary)
