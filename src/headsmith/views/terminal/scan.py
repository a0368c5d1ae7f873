"""The heads that stand out in a scan."""

from headsmith.results.scan import Scan
from headsmith.views.terminal.pieces import BLANK, Parts, heading, line, score_table
from headsmith.views.terminal.text import text_parts
from headsmith.views.text import interval, number

_SHOWN = {"induction": 6, "previous_token": 3, "duplicate_token": 3}


def parts(scan: Scan) -> Parts:
    yield from heading(scan.model, scan.probes, scan.out_of_reach)
    yield BLANK
    shown = dict.fromkeys(head for role, count in _SHOWN.items() for head in scan.top(role, count))
    yield score_table({head: scan.heads[head] for head in shown}, scan.chance)
    yield BLANK
    low, high = scan.copying.loss_range
    yield line(
        f"Copy accuracy {interval(scan.copying.accuracy)}; loss {interval(scan.copying.loss)} nats "
        f"({number(low)} to {number(high)} by sequence)."
    )
    yield line(
        f"The best {len(shown)} of {len(scan.heads)} heads, with 95% intervals. --json has all.",
        "dim",
    )
    yield from text_parts(scan.text)
