"""Necessity against controls, smear, and sufficiency."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from headsmith.analysis.attribution import Guesses
from headsmith.analysis.search import rules
from headsmith.analysis.search.fresh import FreshProbes
from headsmith.analysis.search.members import Groups
from headsmith.heads import Head, names_of
from headsmith.models.intervention import Intervention, without
from headsmith.results.ablation import Effect
from headsmith.results.circuit import Control, Necessity, Proof, Sufficiency


def prove(fresh: FreshProbes, groups: Groups, carriers: Sequence[Head], guess: Guesses) -> Proof:
    """`carriers`, the earlier-token heads, are members that are not removed as a group."""
    members = {head for heads in (*groups.values(), carriers) for head in heads}
    outsiders = [head for head in fresh.experiment.heads if head not in members]
    random = np.random.default_rng(fresh.recipe.seed)
    controls = {role: control_sets(heads, outsiders, random) for role, heads in groups.items()}
    curves = [[without(heads[: n + 1]) for n in range(len(heads))] for heads in groups.values()]
    (all_members,), *smears = fresh.precise([[without(members)], *curves], "Removing members")
    singles = [[without(heads)] for sets in controls.values() for heads in sets]
    effects = iter(fresh.precise(singles, "Removing controls", start=rules.FEW))
    necessity = {
        str(role): _necessity(heads, smear, {drawn: next(effects)[0] for drawn in controls[role]})
        for (role, heads), smear in zip(groups.items(), smears, strict=True)
    }
    return Proof(
        necessity=necessity,
        all_members=all_members,
        unexplained=_kept(all_members),
        sufficiency=_sufficiency(fresh, groups, outsiders, guess),
    )


def control_sets(
    group: Sequence[Head], outsiders: Sequence[Head], random: np.random.Generator
) -> list[frozenset[Head]]:
    """Distinct sets as large as the group, from its layers, or the nearest that have enough."""
    found: dict[frozenset[Head], None] = {}
    for reach in range(max((head.layer for head in (*group, *outsiders)), default=0) + 1):
        for _ in range(20 * rules.CONTROLS):
            if drawn := _draw_control(group, outsiders, reach, random):
                found[drawn] = None
            if len(found) == rules.CONTROLS:
                return list(found)
    return list(found)


def _draw_control(
    group: Sequence[Head], outsiders: Sequence[Head], reach: int, random: np.random.Generator
) -> frozenset[Head]:
    free = [outsiders[i] for i in random.permutation(len(outsiders))]
    drawn = set()
    for member in group[: len(free)]:
        nearest = min(free, key=lambda head: max(abs(head.layer - member.layer), reach))
        free.remove(nearest)
        drawn.add(nearest)
    return frozenset(drawn)


def _necessity(
    heads: Sequence[Head], smear: list[Effect], controls: dict[frozenset[Head], Effect]
) -> Necessity:
    damages = [effect.damage.value for effect in controls.values() if effect.damage]
    curve = [effect.damage.value for effect in smear if effect.damage]
    layers = sorted(head.layer for head in heads)
    enough = [n + 1 for n, value in enumerate(curve) if value >= rules.MOST * curve[-1] > 0]
    return Necessity(
        heads=names_of(heads),
        effect=smear[-1],
        controls=[
            Control(
                heads=names_of(sorted(drawn)),
                same_layers=sorted(head.layer for head in drawn) == layers,
                effect=effect,
            )
            for drawn, effect in controls.items()
        ],
        control_median=float(np.median(damages)) if damages else None,
        control_max=max(damages, default=None),
        smear=smear,
        carriers=min(enough, default=None),
    )


def _kept(effect: Effect) -> float | None:
    return 1 - effect.damage.value if effect.damage else None


def _sufficiency(
    fresh: FreshProbes, groups: Groups, outsiders: Sequence[Head], guess: Guesses
) -> Sufficiency:
    def removing(heads: Sequence[Head]) -> Effect:
        return fresh.effects([without(heads)], "Keeping only the members")[0]

    def enough(removed: Sequence[Head]) -> bool:
        return (_kept(removing(removed)) or 0) >= rules.MOST

    def seems_enough(removed: Sequence[Head]) -> bool:
        """Far from the line, a few sequences settle it."""
        (first,) = fresh.effects([without(removed)], "Keeping only the members", rules.GLANCE)
        distance = (_kept(first) or 0) - rules.MOST
        return distance > 0 if abs(distance) > rules.FAR else enough(removed)

    def promise(head: Head) -> float:
        """Early heads prepare the stream for all the rest, so a guess of either sign counts."""
        return abs(guess(head)) if head.layer < first else guess(head)

    first = min(head.layer for head in groups.get("induction") or groups["previous_token"])
    ranked, count = list(outsiders), 0
    if fresh.copies and not enough(ranked):
        ranked.sort(key=promise, reverse=True)
        # The count must then work on every sequence; with every head back, all is kept.
        count = bisect_left(range(len(ranked)), True, lo=1, key=lambda n: seems_enough(ranked[n:]))
        while not enough(ranked[count:]):
            count += 1
    roles = frozenset((head, role) for role, heads in groups.items() for head in heads)
    ideal = None
    if fresh.experiment.model.proved:
        (ideal,) = fresh.effects([Intervention(hand_built=roles)], "Trying ideal patterns")
    return Sufficiency(
        members_only=removing(outsiders),
        kept=_kept(removing(outsiders)),
        returned=names_of(ranked[:count]) if fresh.copies else None,
        kept_with_returned=_kept(removing(ranked[count:])),
        hand_built_patterns=ideal,
    )
