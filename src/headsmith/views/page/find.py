"""A finding: the answer, the weights, every head, the proof, and how to repeat it."""

from headsmith.results.circuit import Proof
from headsmith.results.find import Finding
from headsmith.views import summaries
from headsmith.views.figures import circuit as figures
from headsmith.views.lessons import GROUPS
from headsmith.views.page import common
from headsmith.views.page.blocks import (
    Attention,
    Document,
    Element,
    Facts,
    Figure,
    Playground,
    Prose,
    Records,
    Row,
    Section,
    Table,
)
from headsmith.views.page.likeness import likeness_section
from headsmith.views.page.prompts import prompt_sections
from headsmith.views.page.text import text_sections
from headsmith.views.text import setting

_SIGNED = ("direct effect", "restores alone", "damage alone", "copying score")


def document(finding: Finding) -> Document:
    circuit = finding.circuit
    arguments = [finding.model.id, *common.model_options(finding, finding.probes, finding.text)]
    for option, heads in (
        ("--previous", circuit.previous_token_heads),
        ("--induction", circuit.induction_heads),
    ):
        if named := [head for head in heads if head in circuit.named]:
            arguments += [option, ",".join(named)]
    arguments += ["--prompts", finding.prompts.source] if finding.prompts else []
    return Document(
        f"The induction circuit of {finding.model.id}",
        setting(finding.model, finding.probes),
        [
            _answer(finding),
            *prompt_sections(finding.prompts, finding.model, circuit),
            likeness_section(finding.likeness),
            _heads(finding),
            *([_proof(finding.proof)] if finding.proof else []),
            *text_sections(finding.text, circuit.induction_heads),
            common.repeat_section(finding, arguments, finding.limits),
            common.playground_section(Playground()),
        ],
    )


def _answer(finding: Finding) -> Section:
    circuit, likeness = finding.circuit, finding.likeness
    blocks: list[Element] = [
        Prose(
            f"{circuit.reason} {summaries.accuracy(finding)}",
            f"{circuit.verdict.capitalize()}.",
            "answer",
        ),
        *common.reach_warning(finding.out_of_reach),
        *([Prose(summaries.STAND_INS, style="warning")] if likeness.stand_ins else []),
        Facts([(name.capitalize(), answer.text) for name, answer in likeness.answer.items()]),
    ]
    if circuit.induction_heads:
        caption = (
            "Line width is effect: the share of a head's attention or output lost when that one "
            "path is patched. Shown are the key edges from members, and the strongest source of "
            "each query and value."
        )
        blocks.append(Figure("circuit", figures.diagram(finding), caption))
    edges = [
        {
            "from": e.source,
            "to": e.target,
            "input": e.input,
            "effect": e.effect,
            "effect ±": e.effect_ci,
            "without backups": e.effect_without_backups,
            "beyond the start token": e.effect_beyond_start,
        }
        for e in circuit.edges
    ]
    blocks += [
        Facts(summaries.cast(finding, most=99)),
        Table("edges", edges, folded=f"All {len(edges)} edges"),
    ]
    return Section("answer", "The answer", blocks)


def _head_records(finding: Finding) -> Records:
    records = common.score_records(finding.heads)
    for record in records:
        evidence = finding.evidence[record["head"]]
        alone = evidence.alone or evidence.screened
        record["role"] = common.spoken(evidence.role)
        record |= common.columns("direct effect", evidence.direct_effect)
        record |= common.columns("restores alone", evidence.restores)
        record |= common.columns("damage alone", alone.damage if alone else None)
        record["copying score"] = finding.likeness.eigenvalue_positivity[record["head"]]
    return records


def _heads(finding: Finding) -> Section:
    records, example = _head_records(finding), finding.example
    measures = common.score_measures(finding)
    measures |= {name: ({r["head"]: r[name] for r in records}, None) for name in _SIGNED}
    for head, inputs in finding.paths.items():
        measures[f"effect on the key of {head}"] = (inputs["key"], None)
    hint = Prose(
        "Point at a token, or use the arrow keys, to see where this head attends from it.",
        style="note",
    )
    extras = {head: [hint, Attention(example, head)] for head in example.patterns}
    chosen = next(iter(finding.likeness.copy))
    return common.head_section(
        finding, measures, records, chosen, extras, common.chance_note(finding)
    )


def _proof(proof: Proof) -> Section:
    groups, enough = proof.necessity, proof.sufficiency
    removals = [
        {
            "removed": GROUPS[role],
            **common.effect_columns(group.effect),
            "controls' median": group.control_median,
            "controls' max": group.control_max,
        }
        for role, group in groups.items()
    ]
    others = {
        "all members": proof.all_members,
        "all but the members": enough.members_only,
        "nothing, with hand-built patterns": enough.hand_built_patterns,
    }
    removals += [
        {"removed": name, **common.effect_columns(effect)} for name, effect in others.items()
    ]
    controls = [
        {
            "control for": GROUPS[role],
            "heads": ", ".join(c.heads),
            "same layers": c.same_layers,
            **common.effect_columns(c.effect),
        }
        for role, group in groups.items()
        for c in group.controls
    ]
    smear = [
        {"group": GROUPS[role], "removed": n + 1, "up to": head, **common.effect_columns(effect)}
        for role, group in groups.items()
        for n, (head, effect) in enumerate(zip(group.heads, group.smear, strict=True))
    ]
    blocks = [
        Prose(
            "A removed head outputs its mean. Damage is 0 at the intact loss, and 1 at the loss "
            "with nothing to copy. The heads were picked on one set of probes, and all here is "
            "measured on a second, with 95% intervals. That second set also drops any head which "
            "fails on it, and settles how many heads must come back to keep 90%."
        ),
        Row(
            [
                Figure(
                    "necessity",
                    figures.necessity(groups),
                    "Each group removed, beside random sets of as many other heads.",
                ),
                Figure("smear", figures.smear(groups), "Damage as more members are removed."),
            ]
        ),
        Prose(summaries.sufficiency(proof)),
        Table("removals", removals),
        Table("controls", controls, folded="Each control"),
        Table("smear", smear, folded="The smear curve, as a table"),
    ]
    return Section("proof", "The proof", blocks)
