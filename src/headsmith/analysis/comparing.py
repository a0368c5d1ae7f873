"""Findings side by side: each one's figures, and what differs between models of one shape."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from headsmith.analysis.statistics import t_quantile
from headsmith.errors import HeadsmithError
from headsmith.heads import parse_head
from headsmith.results.base import Estimate, versions_of
from headsmith.results.comparison import Change, Compared, Comparison, Member, Membership, Pair
from headsmith.results.find import Finding

_SETTINGS = {
    "probe": "kinds of probe",
    "tokens": "tokens",
    "length": "lengths of probe",
    "sequences": "numbers of sequences",
    "dtype": "precisions",
    "members": "ways of choosing the members",
    "definitions": "definitions",
}
_ROLES = ("induction", "previous_token")


class Measured(NamedTuple):
    value: float
    half_width: float | None
    samples: int  # behind the interval

    @classmethod
    def of(cls, estimate: Estimate | None) -> "Measured | None":
        return cls(estimate.value, estimate.half_width, estimate.sequences) if estimate else None


def side_by_side(
    sources: Sequence[str | None], results: Sequence[Finding | str], options: dict[str, Any]
) -> Comparison:
    """A result that is a string says why that source has none."""
    if not any(isinstance(result, Finding) for result in results):
        raise HeadsmithError(f"None of these could be measured. {results[0]}")
    models = [
        _summarised(result, label, source)
        if isinstance(result, Finding)
        else Compared(label=label, source=source, status="missing", note=result)
        for label, source, result in zip(_labels(sources, results), sources, results, strict=True)
    ]
    found = [(m, r) for m, r in zip(models, results, strict=True) if isinstance(r, Finding)]
    return Comparison(
        versions=found[0][1].versions | versions_of(()),
        models=models,
        pairs=list(_pairs_among(found)),
        unlike=list(_unlike(models)),
        options=options,
    )


def _labels(sources: Sequence[str | None], results: Sequence[Finding | str]) -> list[str]:
    """The shortest kind of name that no other model has."""
    choices = []
    for number, (source, result) in enumerate(zip(sources, results, strict=True), start=1):
        name = source or "a model"
        if isinstance(result, Finding):
            name = "@".join(filter(None, (result.model.id, result.model.revision)))
        short, file = PurePath(name).name or name, PurePath(source or name).name
        choices.append((short, file.removesuffix(".json"), source or name, f"{short} ({number})"))
    counts = [Counter(column) for column in zip(*choices, strict=True)]
    labels = [
        next(x for x, seen in zip(own, counts, strict=True) if seen[x] == 1) for own in choices
    ]
    return labels if len(set(labels)) == len(labels) else [own[-1] for own in choices]


def _figures(found: Finding) -> dict[str, Measured]:
    groups = found.proof.necessity if found.proof else {}
    estimates = {"copy_accuracy": found.copying.accuracy} | {
        name: groups[role].effect.damage
        for role, name in zip(_ROLES, ("damage", "previous_token_damage"), strict=True)
        if role in groups
    }
    likeness, circuit = found.likeness, found.circuit
    # Format 1 has no grades, and its copy measured something else.
    if likeness and likeness.grades and circuit.induction_heads:
        shift, match, copy = (likeness.grades[part] for part in ("shift", "match", "copy"))
        alone = (copy[head].shape for head in circuit.induction_heads if head in copy)
        estimates |= {
            "copy_best": max(alone, key=lambda shape: shape.value),
            "copy_together": copy["all"].shape,
            "copy_ceiling": likeness.ceiling.shape if likeness.ceiling else None,
        }
        if not likeness.stand_ins:
            shifts = [shift[head].strength for head in circuit.previous_token_heads]
            best = max(filter(None, shifts), key=lambda strength: strength.value)
            estimates |= {"shift": shifts[0], "best_shift": best}
            into = [name for name in match if name.endswith(f">{circuit.induction_heads[0]}")]
            if leading := into and match[into[-1]]:  # their sum comes last
                estimates["match"] = leading.shape
    figures = {name: one for name, e in estimates.items() if (one := Measured.of(e))}
    count = len(found.prefix_probes.tokens) if found.prefix_probes else 0
    for length, scores in found.by_prefix.items():
        figures[f"by_prefix.{length}"] = Measured(
            scores.copy_accuracy, scores.copy_accuracy_ci, count
        )
        if length == "1" and circuit.induction_heads:
            head = max(scores.induction, key=scores.induction.__getitem__)
            figures["match_strength"] = Measured(
                scores.induction[head], scores.induction_ci[head], count
            )
    return figures


def _is_format_1(found: Finding) -> bool:
    return found.likeness is not None and found.likeness.copy_among == "probe tokens"


def _summarised(found: Finding, label: str, source: str | None) -> Compared:
    circuit, figures, probes = found.circuit, _figures(found), found.probes
    group = found.proof.necessity.get("induction") if found.proof else None
    note = (
        found.unread_weights and f"It has no shift, match or copy, because {found.unread_weights}"
    )
    if _is_format_1(found):
        note = "It was saved in format 1, whose shift, match and copy are left out. Run it again."
    members = [
        Member.model_validate(
            {
                "head": head,
                "kind": kind,
                "depth": (parse_head(head).layer + 0.5) / found.model.layers,
                "tokens_needed": circuit.tokens_needed.get(head),
            }
        )
        for kind in ("previous_token", "earlier_token", "induction")
        for head in getattr(circuit, f"{kind}_heads")
    ]
    values: dict[str, Any] = {name: m.value for name, m in figures.items() if "." not in name}
    return Compared(
        label=label,
        source=source,
        note=note,
        model=found.model,
        settings={
            "probe": probes.kind,
            "tokens": probes.pool,
            "length": probes.length,
            "sequences": probes.sequences,
            "dtype": found.model.dtype,
            "members": "named" if circuit.named else "searched for",
            "definitions": "format 1" if _is_format_1(found) else "format 2",
        },
        seed=probes.seed,
        verdict=circuit.verdict,
        previous_token_heads=circuit.previous_token_heads,
        induction_heads=circuit.induction_heads,
        members=members,
        carriers=group.carriers if group else None,
        by_prefix={length: scores.copy_accuracy for length, scores in found.by_prefix.items()},
        intervals={name: m.half_width for name, m in figures.items() if m.half_width is not None},
        **values,
    )


def _unlike(models: Sequence[Compared]) -> Iterator[str]:
    for setting, plural in _SETTINGS.items():
        labels: dict[object, list[str]] = {}
        for one in (one for one in models if one.settings):
            labels.setdefault(one.settings[setting], []).append(one.label)
        if len(labels) > 1:
            groups = "; ".join(f"{value} for {', '.join(names)}" for value, names in labels.items())
            yield f"Figures measured with different {plural} are not comparable: {groups}."


def _pairs_among(found: Sequence[tuple[Compared, Finding]]) -> Iterator[Pair]:
    bases: dict[object, tuple[Compared, Finding]] = {}
    for one, finding in found:
        model = finding.model
        width = finding.likeness.blocks.width if finding.likeness else model.width
        shape = model.family, model.layers, width, *finding.heads, *one.settings.values()
        base, first = bases.setdefault(shape, (one, finding))
        if base is not one:
            yield _pair(base.label, first, one.label, finding)


def _of_heads(found: Finding) -> dict[tuple[str, str], Measured]:
    measured = {}
    for head, scores in found.heads.items():
        for role in _ROLES:
            value, half_width = getattr(scores, role), getattr(scores, f"{role}_ci")
            measured[head, role] = Measured(value, half_width, found.probes.sequences)
        if effect := Measured.of(found.evidence[head].direct_effect):
            measured[head, "direct_effect"] = effect
    return measured


def _changes(before: Mapping[Any, Measured], after: Mapping[Any, Measured]) -> dict[Any, Change]:
    """So many are tested at once that each gets a wider band. Two equal models pass it together
    1 time in 20, at most."""
    changes, names = {}, [name for name in before if name in after]
    for name in names:
        both = before[name], after[name]
        error = math.hypot(*((m.half_width or 0) / t_quantile(max(1, m.samples - 1)) for m in both))
        noise = error * t_quantile(max(1, min(m.samples for m in both) - 1), len(names))
        first, second = (m.value for m in both)
        # Rounding alone moves a figure that no probe moves.
        clear = abs(second - first) > max(noise, 1e-3)
        changes[name] = Change(before=first, after=second, noise=noise, beyond_noise=clear)
    return changes


def _pair(base: str, first: Finding, other: str, second: Finding) -> Pair:
    heads: dict[str, dict[str, Change]] = {}
    for (head, measure), change in _changes(_of_heads(first), _of_heads(second)).items():
        heads.setdefault(head, {})[measure] = change

    def overlap(role: str) -> Membership:
        old, new = (getattr(found.circuit, f"{role}_heads") for found in (first, second))
        shared = [head for head in old if head in new]
        lost, gained = ([head for head in own if head not in shared] for own in (old, new))
        return Membership(
            shared=shared,
            lost=lost,
            gained=gained,
            share=len(shared) / len({*old, *new}) if old or new else None,
            beyond_noise=[
                h for h in (*lost, *gained) if any(c.beyond_noise for c in heads[h].values())
            ],
        )

    before = _figures(first)
    for figure, role in (("shift", "previous_token"), ("match", "induction")):
        if len({str(getattr(found.circuit, f"{role}_heads")[:1]) for found in (first, second)}) > 1:
            before.pop(figure, None)  # it would tell only that another head leads
    return Pair(
        base=base,
        other=other,
        overlap={role: overlap(role) for role in _ROLES},
        figures=_changes(before, _figures(second)),
        heads=heads,
    )
