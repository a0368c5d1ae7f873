"""A finding: the answer, its proof, the weights, and every head."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headsmith.results.base import Estimate
from headsmith.results.circuit import Necessity, Proof
from headsmith.results.find import Finding
from headsmith.views import charts
from headsmith.views.accounts import shared
from headsmith.views.accounts.diagram import diagram
from headsmith.views.accounts.likeness import likeness_section
from headsmith.views.accounts.own_data import prompt_section, text_section
from headsmith.views.accounts.shared import GROUPS, effect_columns
from headsmith.views.document import (
    Block,
    Detail,
    Document,
    Facts,
    Figure,
    Group,
    Playground,
    Prose,
    Records,
    Row,
    Section,
    Table,
)
from headsmith.views.text import Interval, counted, interval, listed, number, spoken

_SCOPE = {"prefix": "Length", "tokens": "Kinds"}
_SIGNED = ("direct effect", "restores alone", "damage alone", "OV eigenvalue positivity")


def of_finding(finding: Finding) -> Document:
    circuit, model = finding.circuit, finding.model
    named = {"previous": circuit.previous_token_heads, "induction": circuit.induction_heads}
    options = {role: [h for h in heads if h in circuit.named] for role, heads in named.items()}
    whole = not (finding.text or finding.prompts)  # or they take the terminal's room
    graded = finding.likeness and finding.likeness.grades
    terms = ["copy accuracy", *(["shape", "strength"] if graded else [])]
    sections = [
        Section("answer", "The answer", list(_answer(finding, whole)), terms=terms),
        _scope(finding) if finding.by_tokens or finding.by_prefix else None,
        prompt_section(finding.prompts, model, circuit),
        likeness_section(finding, finding.likeness) if finding.likeness else None,
        _heads(finding),
        _proof(finding.proof, whole) if finding.proof else None,
        text_section(finding.text, circuit.induction_heads),
        shared.repeat_section(
            finding, [model.id], shared.probe_options(finding.probes) | options, finding.limits
        ),
        shared.playground_section(Playground()),
    ]
    setting = shared.setting(model, finding.probes)
    return Document(f"The induction circuit of {model.id}", model.id, setting, sections)


def _answer(finding: Finding, whole: bool) -> Iterator[Block]:
    circuit, likeness = finding.circuit, finding.likeness
    yield Prose(
        f"{circuit.reason} Copy accuracy is {interval(finding.copying.accuracy)}, and "
        f"{number(finding.no_repeat.accuracy.value)} with nothing to copy.",
        "answer",
        f"{circuit.verdict.capitalize()}.",
    )
    answers = {_SCOPE[name]: text for name, text in finding.scope.items()}
    if likeness and (not likeness.stand_ins or circuit.verdict == "present"):
        parts = ["copy"] if likeness.stand_ins else list(likeness.answer)  # a mixer has no matrices
        answers |= {name.capitalize(): likeness.answer[name].text for name in parts}
        answers |= {"Room": likeness.room} if likeness.room else {}
    key = "Shape is how often the right entry is the largest, and strength its softmax weight."
    explained = [
        Facts(answers),
        Prose(key, "note") if "Copy" in answers and likeness and likeness.grades else None,
    ]
    yield Group(explained) if whole else Detail(explained)
    if circuit.induction_heads and likeness:
        yield diagram(finding)
    cast = {
        "Previous-token heads": circuit.previous_token_heads,
        "Convolutions or recurrences": circuit.mixers,
        "Earlier-token heads": circuit.earlier_token_heads,
        "Induction heads": circuit.induction_heads,
        "Minor induction heads": circuit.minor_heads,
        "Supporting": circuit.supporting_heads,
        "Suppressing": circuit.suppressing_heads,
        "Only look the part": circuit.look_alike_heads,
        "Named, not confirmed": [h for h in circuit.named if not finding.evidence[h].confirmed],
    }
    yield Facts({role: listed(heads, 40) for role, heads in cast.items() if heads})
    members = [_member(finding, head) for head in circuit.induction_heads]
    yield Table("members", members, brief=[])
    if circuit.verdict != "present":
        yield Detail(list(_route(finding)))
    yield Table("edges", _edges(finding), f"All {len(circuit.edges)} edges")


def _member(finding: Finding, head: str) -> dict[str, Any]:
    evidence, likeness = finding.evidence[head], finding.likeness
    keys = [
        e
        for e in finding.circuit.edges
        if (e.target, e.input) == (head, "key")
        and (e.from_head or e.source in finding.circuit.mixers)
    ]
    best = max(keys, key=lambda edge: edge.weight, default=None)
    return {
        "head": head,
        "tokens needed": finding.circuit.tokens_needed.get(head),
        "induction": finding.heads[head].induction,
        "restores alone": evidence.restores,
        "direct effect": evidence.direct_effect and evidence.direct_effect.value,
        "key from": f"{best.source} ({number(best.weight)})" if best else "–",
        "match": best and likeness and likeness.match.get(f"{best.source}>{head}"),
        "copy": likeness and likeness.copy.get(head),
    }


def _route(finding: Finding) -> Iterator[Block]:
    """Where the heads that matter look, in a model that does not copy as the toy does."""
    gazes = {head: e.gaze for head, e in finding.evidence.items() if e.gaze}
    example, figures = finding.example, []
    for head in (head for head in gazes if example and head in example.patterns):
        assert example
        weights = np.zeros((len(example.tokens),) * 2)
        for row, keys in zip(weights, example.patterns[head], strict=True):
            row[[key for key, _ in keys]] = [weight for _, weight in keys]
        spec = charts.matrix("shift", weights, [], f"Head {head}", 340)
        figures.append(Figure(f"attention: {head}", spec, f"Where {head} attends on one probe."))
    records = [
        {"head": head, "positions back": gaze.back, "attention there": gaze.back_share}
        | {
            "after the earlier occurrence": gaze.after_match,
            "attention then": gaze.after_match_share,
        }
        for head, gaze in gazes.items()
    ]
    if records:
        yield from (
            Prose("The heads that matter", "heading"),
            Row(figures),
            Table("gazes", records),
        )


def _scope(finding: Finding) -> Section:
    by_prefix, blocks = finding.by_prefix, list[Block]()
    lengths: Records = [
        {
            "tokens that match": int(n),
            "copy accuracy": Interval(s.copy_accuracy, s.copy_accuracy_ci),
        }
        | {head: Interval(score, s.induction_ci[head]) for head, score in s.induction.items()}
        for n, s in by_prefix.items()
    ]
    if lengths:
        series = {name: [record[name] for record in lengths] for name in list(lengths[0])[1:8]}
        data = charts.lines(
            {name: [v.value for v in values] for name, values in series.items()}, list(by_prefix)
        )
        data[0]["line"] = data[0]["marker"] = {"color": charts.GREY}
        spec = charts.chart(
            data,
            charts.named_axis("tokens that match"),
            charts.share_axis("accuracy, or attention"),
        )
        caption = (
            "Copy accuracy, and each head's attention on the right key. The toy has 1 throughout."
        )
        blocks += [
            Prose(
                "Distinct tokens come first, and then a few of them again, with no earlier repeat."
            ),
            Figure("by prefix", spec, caption),
            Table("by prefix", lengths),
            Table(
                "earlier-token edges",
                _earlier_edges(finding),
                "Which heads bring the token before last",
            ),
        ]
    kinds = [
        {"tokens": kind, "compared": len(s.token_ids)}
        | {"copy accuracy": Interval(s.copy_accuracy, s.copy_accuracy_ci)}
        | {
            "leading match": None
            if s.leading_match is None
            else Interval(s.leading_match, s.leading_match_ci)
        }
        | {"best head's copy": max(s.copy.values())}
        | {"copy together": Interval(s.copy_together, s.copy_together_ci)}
        for kind, s in finding.by_tokens.items()
    ]
    stand_ins = not finding.likeness or finding.likeness.stand_ins
    if stand_ins:
        kinds = [{name: record[name] for name in ("tokens", "copy accuracy")} for record in kinds]
    note = (
        "A match competes with the tokens compared, and a copy with the whole vocabulary. Each "
        "token of the first kind is read in eight contexts, and the others' in two, which runs low."
    )
    blocks += [Prose("Kinds of token", "heading"), Table("by tokens", kinds)] if kinds else []
    return Section(
        "scope",
        "How far it holds",
        [*blocks, None if stand_ins else Prose(note, "note")],
        False,
    )


def _earlier_edges(finding: Finding) -> Records:
    return [
        {
            "from": e.source,
            "to": e.target,
            "input": e.input,
            "part carried": Interval(e.effect, e.effect_ci),
        }
        for e in finding.circuit.earlier_token_edges
    ]


def _edges(finding: Finding) -> Records:
    return [
        {
            "from": edge.source,
            "to": edge.target,
            "input": edge.input,
            "effect": Interval(edge.effect, edge.effect_ci),
            "without backups": edge.effect_without_backups,
            "beyond the start token": edge.effect_beyond_start,
        }
        for edge in finding.circuit.edges
    ]


def _heads(finding: Finding) -> Section:
    records, edges = shared.score_records(finding.heads), _edges(finding)
    groups = finding.proof.necessity.values() if finding.proof else ()
    leaders, wiring = {group.heads[0]: group.smear[0] for group in groups}, {}
    lists = [
        ("What feeds it:", edges, "to"),
        ("What brings it the token before last:", _earlier_edges(finding), "to"),
        ("What it feeds:", edges, "from"),
        ("Where it brings the token before last:", _earlier_edges(finding), "from"),
    ]
    for record in records:
        head = record["head"]
        evidence = finding.evidence[head]
        alone = leaders.get(head) or evidence.alone or evidence.screened
        record |= {
            "role": spoken(evidence.role),
            "direct effect": evidence.direct_effect,
            "restores alone": evidence.restores,
            "damage alone": alone and alone.damage,
            "OV eigenvalue positivity": finding.likeness
            and finding.likeness.eigenvalue_positivity[head],
        }
        found = {said: [e for e in rows if e[side] == head] for said, rows, side in lists}
        wiring[head] = [
            b for said, own in found.items() if own for b in (Prose(said), Table("", own))
        ]
    maps = shared.score_maps(finding) | shared.maps_of(records, *_SIGNED)
    if finding.circuit.verdict == "other":  # no head has the pattern, so that map says little
        maps = shared.maps_of(records, "damage alone") | maps
    maps |= {f"effect on the key of {head}": paths["key"] for head, paths in finding.paths.items()}
    noted = [head for head, evidence in finding.evidence.items() if evidence.gaze]
    chosen = [*finding.circuit.induction_heads, *noted, *finding.top()][0]
    table = Table("heads", records, "Every head, as a table")
    return shared.head_section(finding, maps, table, chosen, wiring)


def _proof(proof: Proof, brief: bool) -> Section:
    groups, enough = {GROUPS[role]: g for role, g in proof.necessity.items()}, proof.sufficiency
    removals = [
        {"removed": name, **effect_columns(group.effect)}
        | {"controls' median": group.control_median, "controls' max": group.control_max}
        | {"90% of it by": f"{group.carriers or '–'} of {len(group.heads)}"}
        for name, group in groups.items()
    ]
    others = {
        "all members": proof.all_members,
        "all but the members": enough.members_only,
        "nothing, with hand-built patterns": enough.hand_built_patterns,
    }
    controls = [
        {"control for": name, "heads": ", ".join(c.heads), "same layers": c.same_layers}
        | effect_columns(c.effect)
        for name, group in groups.items()
        for c in group.controls
    ]
    smear = [
        {"group": name, "removed": n, "up to": head, **effect_columns(effect)}
        for name, group in groups.items()
        for n, (head, effect) in enumerate(zip(group.heads, group.smear, strict=True), start=1)
    ]
    size = "rise in loss" if enough.kept is None else "damage"
    method = Prose(
        "The heads were picked on one set of probes, and all here is measured on a second, with "
        "95% intervals. That second set also drops any head which fails on it, and settles how "
        "many heads must come back to keep 90%."
    )
    blocks = [
        Prose(_sufficiency(proof)),
        Detail([method, Row(_proof_figures(groups, size))]),
        Table(
            "removals",
            removals + [{"removed": name, **effect_columns(e)} for name, e in others.items() if e],
            brief=removals,
            brief_columns=["removed", size, *list(removals[0])[-3:]],
        ),
        Table("controls", controls, "Each control"),
        Table("smear", smear, "The smear curve, as a table"),
    ]
    return Section("proof", "The proof", blocks, brief, ["kept", "controls"])


def _sufficiency(proof: Proof) -> str:
    enough = proof.sufficiency
    if enough.kept is None or proof.unexplained is None:
        return "The model does not copy, so there is no share of its copying to keep or lose."
    back = f" (90% with {counted(len(enough.returned), 'head')} back)" if enough.returned else ""
    said = (
        f"The members alone keep {enough.kept:z.0%} of the copying{back}, and without them "
        f"{proof.unexplained:z.0%} remains."
    )
    if enough.hand_built_patterns and (ideal := enough.hand_built_patterns.damage):
        said += (
            f" With perfect attention they bring the whole model to {1 - ideal.value:z.0%} of what "
            "it has intact."
        )
    return said


def _proof_figures(groups: Mapping[str, Necessity], size: str) -> list[Block]:
    points: dict[str, list[tuple[float, str, Estimate]]] = {"members": [], "controls": []}
    curves = []
    for x, (name, group) in enumerate(groups.items()):
        points["members"].append(
            (x - 0.25, ", ".join(group.heads), effect_columns(group.effect)[size])
        )
        points["controls"] += [
            (x - 0.1 + 0.05 * n, ", ".join(c.heads), effect_columns(c.effect)[size])
            for n, c in enumerate(group.controls)
        ]
        sizes = [0.0, *(effect_columns(effect)[size] for effect in group.smear)]
        hover = {"text": ["none", *group.heads], "hovertemplate": "up to %{text}: %{y:.2f}"}
        curves.append(charts.line(name, range(len(sizes)), sizes, 2 * x, **hover))
    dots = [
        charts.line(name, xs, ys, n, mode="markers", size=6 if n else 11, text=list(texts))
        for n, (name, found) in enumerate(points.items())
        if found
        for xs, texts, ys in [zip(*found, strict=True)]
    ]
    ticks = {"tickvals": list(range(len(groups))), "ticktext": list(groups)}
    x_axis = charts.axis(
        "", range=[-0.5, len(groups) - 0.5], showgrid=False, zeroline=False, **ticks
    )
    y_axis = charts.axis(size, rangemode="tozero")
    removed = charts.axis("members removed, best first", dtick=1)
    return [
        Figure(
            "necessity",
            charts.chart(dots, x_axis, y_axis),
            "Each group removed, beside random sets of as many other heads.",
        ),
        Figure(
            "smear",
            charts.chart(curves, removed, y_axis, showlegend=True),
            "What is lost as more members are removed.",
        ),
    ]
