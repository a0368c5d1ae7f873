"""Original, wiped and grafted, side by side."""

from headsmith.results.graft import Graft
from headsmith.views import summaries
from headsmith.views.terminal.pieces import BLANK, Parts, labelled, lead, line, table
from headsmith.views.text import interval, number


def parts(graft: Graft) -> Parts:
    yield lead(graft.out, f": {graft.model.id} with hand-built weights")
    yield from (BLANK, labelled(summaries.grafted(graft)), BLANK)
    rows = [
        [name, interval(s.copy_accuracy), number(s.copy_loss.value), number(s.prose_loss.value, 3)]
        for name, s in graft.standings.items()
    ]
    yield table(["", "copy accuracy", "copy loss", "prose loss"], rows, [1, 2, 3])
    yield from (BLANK, line(summaries.graft_outcome(graft), "bold"))
    yield from (line(note, "dim") for note in summaries.graft_notes(graft))
