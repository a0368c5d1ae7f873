"""The heads outside the circuit that a reader should still hear of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from torch import Tensor

from headsmith.analysis.attribution import Guesses
from headsmith.analysis.effects import damage, effect_of
from headsmith.analysis.experiment import Experiment
from headsmith.analysis.search import rules
from headsmith.analysis.search.search import Search
from headsmith.heads import Head
from headsmith.models.intervention import without
from headsmith.models.model import to_numpy
from headsmith.models.running import Plan
from headsmith.probes.repeats import Probes
from headsmith.results.ablation import Effect
from headsmith.results.circuit import Gaze, HeadRole


@dataclass(frozen=True)
class Screening:
    """Heads removed alone."""

    screened: dict[Head, Effect] = field(default_factory=dict)  # on a few search probes
    alone: dict[Head, Effect] = field(default_factory=dict)  # the suspects, on fresh ones


def screen(search: Search, guess: Guesses) -> Screening:
    experiment, fresh, members = search.experiment, search.fresh, search.members
    if not (fresh and fresh.copies):
        return Screening()
    heads = [h for h in experiment.heads if h not in (*members.induction, *members.previous)]
    if len(heads) > rules.SCREEN_ALL:
        # Where the loss is far from linear in a head, the guess can be large with the wrong sign.
        heads = sorted(heads, key=lambda head: -abs(guess(head)))[: rules.SCREEN_BEST]
    few, removals = slice(rules.FEW), [without([head]) for head in heads]
    outcomes = experiment.outcomes(removals, "Looking for supporting heads", within=few)
    screened = {
        head: effect_of(outcome, experiment.intact[few], experiment.floor[few])
        for head, outcome in zip(heads, outcomes, strict=True)
    }
    suspects = [head for head in heads if _suspect(screened[head])]
    effects = fresh.effects([without([head]) for head in suspects], "Confirming supporting heads")
    return Screening(screened, dict(zip(suspects, effects, strict=True)))


def _suspect(effect: Effect | None) -> bool:
    """It does damage, or does so unevenly that a few probes cannot rule it out."""
    high = effect.damage.high if effect and effect.damage else None
    return damage(effect) >= rules.SUSPECT or (high or 0) >= rules.PRECISION


def listed_apart(
    search: Search, screening: Screening, carriers: Sequence[Head]
) -> dict[HeadRole, list[Head]]:
    """The heads of each role other than the members', the most important first."""
    members = search.members
    roles = {
        head: _role(search, head, screening.alone.get(head))
        for head in search.experiment.heads
        if head not in (*members.induction, *members.previous, *carriers)
    }

    def weight(head: Head) -> float:
        if roles[head] == "supporting":
            return damage(screening.alone[head])
        return abs(search.direct[head].value) if search.direct else 0.0

    return {
        role: sorted((head for head in roles if roles[head] == role), key=weight, reverse=True)
        for role in ("suppressing", "supporting", "minor", "look_alike")
    }


def _role(search: Search, head: Head, alone: Effect | None) -> HeadRole:
    experiment, restores = search.experiment, search.members.restores.get(head)
    patterned = experiment.score("induction", head) >= rules.PATTERN
    if head in search.suppressing:
        return "suppressing"
    if damage(alone) >= rules.SUPPORTS:
        return "supporting"
    if restores and (restores.low or 0) > 0 and restores.value >= rules.RESTORES / 4:
        return "minor"
    looks = patterned or experiment.score("previous_token", head) >= rules.PREVIOUS_LOOK
    # Only a search tries every head with a pattern, and can say that one only looks the part.
    return "look_alike" if looks and not search.members.named else "none"


def notable(search: Search, supporting: Sequence[Head]) -> list[Head]:
    """Supporting heads, and any head that adds much to the right logit."""
    total = sum(max(effect.value, 0) for effect in search.direct.values())
    loud = [head for head, effect in search.direct.items() if effect.value > 0.1 * total]
    return list(dict.fromkeys([*supporting, *loud]))


def gazes(experiment: Experiment, heads: Sequence[Head]) -> dict[Head, Gaze]:
    """Each head's favourite offset, from the query and from the query's earlier occurrence."""
    size = experiment.probes.positions
    back = {head: np.zeros(2 * size) for head in heads}
    after = {head: np.zeros(2 * size) for head in heads}

    def watch(probes: Probes, layer: int, first: int, pattern: Tensor) -> None:
        scored = np.arange(size)[probes.scored]
        queries = scored[(first <= scored) & (scored < first + pattern.shape[2])]
        keys, earlier = np.arange(1, pattern.shape[3]), probes.keys("duplicate_token")[:, queries]
        for head in (head for head in heads if head.layer == layer):
            weights = to_numpy(pattern[:, head.number])[:, queries - first, 1:]
            for totals, offsets in (
                (back, queries[:, None] - keys),
                (after, keys - earlier[..., None]),
            ):
                bins = np.broadcast_to(offsets + size, weights.shape).ravel()
                totals[head] += np.bincount(bins, weights.ravel(), 2 * size)

    for probes in (experiment.probes[rows] for rows in experiment.rows if heads):
        plan = Plan(watch=partial(watch, probes), stop=max(heads).layer + 1)
        experiment.model.run(probes.tokens, plan)
    count = experiment.probes.targets.size
    return {
        head: Gaze(
            back=int(back[head][size:].argmax()),
            back_share=back[head].max() / count,
            after_match=int(after[head].argmax()) - size,
            after_match_share=after[head].max() / count,
        )
        for head in heads
    }
