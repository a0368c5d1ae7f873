"""The heads that stand out in a scan."""

from headsmith.probes.repeats import ROLES
from headsmith.results.scan import Scan
from headsmith.views.terminal.pieces import BLANK, Parts, heading, line, table
from headsmith.views.text import interval, number, with_error

_SHOWN = {"induction": 6, "previous_token": 3, "duplicate_token": 3}


def parts(scan: Scan) -> Parts:
    yield from heading(scan.model, scan.probes, scan.out_of_reach)
    yield BLANK
    shown = dict.fromkeys(head for role, count in _SHOWN.items() for head in scan.top(role, count))
    rows = [
        [head, *(with_error(scores[role], scores[f"{role}_ci"]) for role in ROLES)]
        for head, scores in ((head, scan.heads[head].model_dump()) for head in shown)
    ]
    rows.append(["chance", *(number(getattr(scan.chance, role)) for role in ROLES)])
    yield table(["head", "previous token", "duplicate token", "induction"], rows)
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
