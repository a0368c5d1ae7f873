"""A finding on one screen."""

from rich.table import Table

from headsmith.results.circuit import Proof
from headsmith.results.find import Finding
from headsmith.views import summaries
from headsmith.views.lessons import GROUPS
from headsmith.views.terminal.pieces import BLANK, Parts, heading, labelled, lead, line, table
from headsmith.views.terminal.prompts import prompt_parts
from headsmith.views.terminal.text import text_parts
from headsmith.views.text import interval, number

_SHOWN = 5
_COLOURS = {"present": "green", "other": "cyan", "absent": "red", "inconclusive": "yellow"}


def parts(finding: Finding) -> Parts:
    circuit, likeness = finding.circuit, finding.likeness
    yield from heading(finding.model, finding.probes, finding.out_of_reach)
    yield BLANK
    style = f"bold {_COLOURS[circuit.verdict]}"
    yield lead(
        f"{circuit.verdict.capitalize()}. ",
        f"{circuit.reason} {summaries.accuracy(finding)}",
        style,
    )
    if cast := summaries.cast(finding):
        yield from (BLANK, labelled(cast))
    if circuit.induction_heads:
        yield from (BLANK, _members(finding))
    if finding.proof:
        yield from (BLANK, _necessity(finding.proof), line(summaries.sufficiency(finding.proof)))
    yield from text_parts(finding.text, circuit.induction_heads, circuit.previous_token_heads)
    yield from prompt_parts(finding.prompts, circuit)
    yield BLANK
    if likeness.stand_ins:
        yield line(summaries.STAND_INS, "dim")
    yield labelled((name.capitalize(), answer.text) for name, answer in likeness.answer.items())


def _members(finding: Finding) -> Table:
    rows = []
    for head in finding.circuit.induction_heads[:_SHOWN]:
        evidence = finding.evidence[head]
        keys = [
            e
            for e in finding.circuit.edges
            if e.target == head and e.input == "key" and e.from_head
        ]
        best = max(keys, key=lambda edge: edge.weight, default=None)
        rows.append(
            [
                head,
                number(finding.heads[head].induction),
                interval(evidence.restores),
                number(evidence.direct_effect.value),
                f"{best.source} ({number(best.effect)})" if best else "–",
                number(finding.likeness.match.get(f"{best.source}>{head}") if best else None),
                number(finding.likeness.copy.get(head)),
            ]
        )
    first = "head" if len(finding.circuit.induction_heads) == len(rows) else f"top {len(rows)}"
    headers = [first, "induction", "restores alone", "direct effect", "key from", "match", "copy"]
    return table(headers, rows, range(1, 7))


def _necessity(proof: Proof) -> Table:
    rows = [
        [
            GROUPS[role],
            interval(group.effect.damage)
            if group.effect.damage
            else f"{interval(group.effect.loss_rise)} nats",
            number(group.control_median),
            number(group.control_max),
            f"{group.carriers or '–'} of {len(group.heads)}",
        ]
        for role, group in proof.necessity.items()
    ]
    return table(
        ["removed", "damage", "controls: median", "max", "90% of it by"], rows, range(1, 5)
    )
