"""The main job: search for the circuit, then compare its weights with the hand-built ones."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, cast

from headsmith.analysis import scope
from headsmith.analysis.attribution import Guesses
from headsmith.analysis.engine import Removal
from headsmith.analysis.likeness.summary import likeness_of
from headsmith.analysis.likeness.trained import TrainedMatrices
from headsmith.analysis.prefixes import PrefixStudy, study_prefixes
from headsmith.analysis.prompting import prompt_baseline, study_prompts
from headsmith.analysis.scan import copying, scored
from headsmith.analysis.search import others, rules
from headsmith.analysis.search.members import Members
from headsmith.analysis.search.proof import prove
from headsmith.analysis.search.search import Search, search_members, trace_edges
from headsmith.analysis.search.verdict import verdict_of
from headsmith.analysis.statistics import share
from headsmith.analysis.subjects import Subjects
from headsmith.analysis.text.study import study_text, text_means
from headsmith.analysis.wiring import Shares
from headsmith.heads import Head, names_of, read_heads
from headsmith.models.intervention import INTACT, without
from headsmith.models.model import Model
from headsmith.probes.prompts import Prompts
from headsmith.probes.repeats import Recipe
from headsmith.probes.windows import Corpus
from headsmith.results.base import Estimate
from headsmith.results.circuit import Circuit, Evidence, HeadRole, Input, Proof
from headsmith.results.find import Finding
from headsmith.results.likeness import KindScores


def find(
    model: Model,
    recipe: Recipe,
    previous: Sequence[Head],
    induction: Sequence[Head],
    corpus: Corpus | None,
    prompts: Prompts | None,
) -> Finding:
    search = search_members(model, recipe, previous, induction)
    experiment, recipe, members = search.experiment, search.recipe, search.members
    subjects = _with_doubts(search.subjects, members)
    prefixes = study_prefixes(experiment, recipe, subjects)
    strengths = prefixes.match_strengths | _copy_strengths(search) if model.proved else {}
    proved = _proved(search, prefixes)
    del search  # and with it the fresh probes' activations, before likeness needs the room
    likeness, kinds, matrices = None, dict[str, KindScores](), None
    if model.proved:
        likeness, kinds, matrices = likeness_of(
            TrainedMatrices(experiment, recipe, subjects), strengths
        )
    finding = Finding(
        **scored(experiment, recipe),
        **proved,
        no_repeat=copying(experiment.floor),
        likeness=likeness,
        unread_weights=model.unproved,
        by_prefix=prefixes.scores,
        prefix_probes=prefixes.probes,
        by_tokens=kinds,
    )
    if finding.circuit.verdict != "absent" and prefixes.scores:
        finding.scope["prefix"] = scope.of_prefixes(prefixes)
    if finding.circuit.verdict != "absent" and kinds:
        finding.scope["tokens"] = scope.of_kinds(kinds, with_match=not subjects.stand_ins)
    finding._matrices, removed = matrices, _removals(members, finding.proof)
    if corpus:
        means = text_means(model, corpus).z if removed else None
        finding.text = study_text(experiment, corpus, recipe, removed, means)
    if prompts:
        rest = prompt_baseline(model, prompts) if removed else None
        finding.prompts = study_prompts(model, prompts, removed.values(), rest, members.induction)
    return finding


def _with_doubts(subjects: Subjects, members: Members) -> Subjects:
    if subjects.induction != members.induction or members.named:
        return subjects
    doubt = [
        head
        for head, restores in members.restores.items()
        if abs(restores.value - rules.RESTORES) <= (restores.half_width or 0)
    ]
    sure = len(list(takewhile(lambda head: head not in doubt, members.induction)))
    near = [head for head in doubt if head not in members.induction]
    return replace(subjects, doubtful=len(members.induction) - max(1, sure), near_members=near)


def _copy_strengths(search: Search) -> dict[str, Estimate]:
    """The right token's probability with each induction head left alone, and with "all" of them."""
    heads, measure = search.subjects.induction, (search.fresh or search.experiment).outcomes
    changes = {str(head): without(set(heads) - {head}) for head in heads} | {"all": INTACT}
    outcomes = measure(list(changes.values()), "Leaving each induction head alone")
    return {n: share(o.probability, o.positions) for n, o in zip(changes, outcomes, strict=True)}


def _proved(search: Search, prefixes: PrefixStudy) -> dict[str, Any]:
    """The fields of a finding that name the circuit and prove it."""
    experiment, fresh, members = search.experiment, search.fresh, search.members
    guesses = Guesses(experiment, members.induction)
    shares, edges = trace_edges(search)
    screening = others.screen(search, guesses)
    apart = others.listed_apart(search, screening, prefixes.carriers)
    proof = (
        prove(fresh, members.groups, prefixes.carriers, guesses)
        if fresh and members.groups
        else None
    )
    notable = others.notable(search, apart["supporting"])
    gazes = others.gazes(fresh.experiment, notable) if fresh and fresh.copies else {}
    verdict, reason = verdict_of(experiment, fresh, members, proof, gazes, search.tried)

    by_role = apart | cast(
        dict[HeadRole, list[Head]], {"earlier_token": prefixes.carriers, **members.groups}
    )
    roles = {head: role for role, heads in by_role.items() for head in heads}
    evidence = {
        str(head): Evidence(
            role=roles.get(head, "none"),
            direct_effect=search.direct.get(head),
            guess=guesses.if_made(head),
            screened=screening.screened.get(head),
            alone=screening.alone.get(head),
            restores=members.restores.get(head),
            confirmed=members.confirmed.get(head),
            gaze=gazes.get(head),
        )
        for head in experiment.heads
    }
    tested = {*screening.screened, *members.restores, *members.confirmed}
    untested = [head for head in experiment.heads if head not in tested]
    return {
        "circuit": Circuit(
            verdict=verdict,
            reason=reason,
            previous_token_heads=names_of(members.previous),
            induction_heads=names_of(members.induction),
            edges=edges,
            named=names_of(sorted(members.named)),
            **{f"{role}_heads": names_of(heads) for role, heads in apart.items()},
            fed=members.fed,
            mixers=list(members.mixers),
            fed_with_mixers=members.fed_with_mixers,
            tokens_needed={str(head): needed for head, needed in prefixes.needs.items()},
            earlier_token_heads=names_of(prefixes.carriers),
            earlier_token_edges=prefixes.edges,
        ),
        "confirmation": fresh.describe() if fresh else None,
        "evidence": evidence,
        "proof": proof,
        "paths": _paths(shares),
        "not_tested": names_of(untested),
        "limits": _limits(search, untested),
    }


def _removals(members: Members, proof: Proof | None) -> dict[str, Removal]:
    """On the user's own data: each group, the induction heads' controls, and each member alone."""
    groups = members.groups
    removed = {
        f"{role.replace('_', '-')} heads": Removal(heads, "group") for role, heads in groups.items()
    }
    group = proof.necessity.get("induction") if proof else None
    for number, control in enumerate(group.controls if group else [], start=1):
        removed[f"control {number}"] = Removal(read_heads(control.heads), "control")
    return removed | {str(h): Removal([h], "head") for heads in groups.values() for h in heads}


def _paths(shares: Shares) -> dict[str, dict[Input, dict[str, float]]]:
    return {
        str(head): {
            kind: {s: share.value for s, share in row.items()} for kind, row in inputs.items()
        }
        for head, inputs in shares.items()
    }


def _limits(search: Search, untested: Sequence[Head]) -> list[str]:
    if search.fresh is None:
        return ["No head was removed, since there is no copying to take away."]
    limits = [
        "Edges are direct paths into the induction heads. Paths through other heads or MLPs "
        "were not followed, and no MLP was removed.",
        "Supporting heads were removed one at a time, so ones that back each other up "
        "can be missed.",
    ]
    if search.members.named:
        limits.append("Heads were named, so others with the same patterns may be members too.")
    if untested:
        limits.append(
            f"{len(untested)} of {len(search.experiment.heads)} heads were never removed alone; "
            "`ablate --each` measures every one."
        )
    return limits
