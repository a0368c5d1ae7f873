"""Pick the members by intervention on the search probes, and confirm them on fresh ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from headsmith.analysis import wiring
from headsmith.analysis.engine import Outcome
from headsmith.analysis.experiment import Experiment
from headsmith.analysis.search import rules
from headsmith.analysis.search.fresh import FreshProbes
from headsmith.analysis.statistics import clearly_positive, ratio
from headsmith.heads import Head
from headsmith.models.intervention import Intervention, without
from headsmith.probes.task import Role
from headsmith.results.base import Estimate

Feeds = Mapping[tuple[Head, Head], wiring.Feed]
Groups = dict[Role, list[Head]]


@dataclass(frozen=True)
class Members:
    """Heads that the user named are tested, but never dropped."""

    previous: list[Head]
    induction: list[Head]  # the strongest first
    named: frozenset[Head]
    restores: Mapping[Head, Estimate] = field(default_factory=dict)  # of every candidate
    confirmed: Mapping[Head, bool] = field(default_factory=dict)
    feeds: Feeds = field(default_factory=dict)
    fed: float | None = None
    mixers: Sequence[str] = ()  # convolutions and recurrences that feed the keys
    fed_with_mixers: float | None = None

    @property
    def groups(self) -> Groups:
        groups: Groups = {"induction": self.induction, "previous_token": self.previous}
        return {role: heads for role, heads in groups.items() if heads}

    def standing(self, heads: Sequence[Head]) -> list[Head]:
        return [head for head in heads if self.confirmed.get(head) or head in self.named]

    def weighted(self, values: Mapping[Head, float]) -> float:
        """A mean over induction heads, in which each counts by what it restores."""
        restored = (self.restores.get(head) for head in values)
        weights = [max(amount.value if amount else 0, 1e-6) for amount in restored]
        return float(np.average(list(values.values()), weights=weights))

    def feed_of(self, source: Head, feeds: Feeds) -> float:
        nothing = wiring.Feed(0, 0)
        return self.weighted({h: feeds.get((source, h), nothing).best for h in self.induction})


def direct_shares(experiment: Experiment, direct: Mapping[Head, Estimate]) -> dict[Head, float]:
    """For each head with even a faint induction pattern, its share of what they add directly."""
    faint = max(rules.FAINT_PATTERN, 2 * experiment.probes.chance("induction"))
    effects = {
        head: direct[head].value if direct else 0.0
        for head in experiment.heads
        if experiment.score("induction", head) >= min(faint, rules.PATTERN)
    }
    total = sum(max(effect, 0) for effect in effects.values())
    return {head: effect / total if total > 0 else 0.0 for head, effect in effects.items()}


def _induction_candidates(experiment: Experiment, direct: Mapping[Head, Estimate]) -> list[Head]:
    return [
        head
        for head, share in direct_shares(experiment, direct).items()
        if not direct
        or share >= rules.DIRECT_SHARE
        or (experiment.score("induction", head) >= rules.PATTERN and share > -rules.DIRECT_SHARE)
    ]


def previous_candidates(experiment: Experiment, induction: Sequence[Head]) -> list[Head]:
    last = max((head.layer for head in induction), default=0)
    return [
        head
        for head in experiment.heads
        if head.layer < last
        and head not in induction
        and experiment.score("previous_token", head) >= rules.PREVIOUS
    ]


def _restored(
    group: Sequence[Head],
    measure: Callable[[list[Intervention], str], list[Outcome]],
    activity: str,
) -> dict[Head, np.ndarray]:
    """The nats that each head wins back alone. Removed one by one, backups would hide them."""
    changes = [without(group), *(without(set(group) - {head}) for head in group)]
    removed, *each = measure(changes, activity)
    return {head: removed.loss - one.loss for head, one in zip(group, each, strict=True)}


def pick_induction(
    experiment: Experiment, direct: Mapping[Head, Estimate], given: Members
) -> Members:
    """The candidates that copy when left alone."""
    candidates = given.induction or [
        head for head in _induction_candidates(experiment, direct) if head not in given.named
    ]
    gap = experiment.floor.loss - experiment.intact.loss
    nats = _restored(candidates, experiment.outcomes, "Testing induction heads")
    restores = {head: ratio(won, gap) for head, won in nats.items()}
    picked = [head for head in candidates if restores[head].value >= rules.RESTORES]
    picked.sort(key=lambda head: -restores[head].value)
    weak = [head for head in given.induction if head not in picked]
    return replace(given, induction=[*picked, *weak], restores=restores)


def pick_previous(experiment: Experiment, members: Members) -> Members:
    """The heads with the previous-token pattern that feed the induction heads' keys."""
    if members.previous or not (heads := previous_candidates(experiment, members.induction)):
        return members
    feeds, _ = wiring.feeds(experiment, heads, members.induction)
    feed = {head: members.feed_of(head, feeds) for head in heads}
    picked = [head for head in heads if feed[head] >= rules.FEEDS]
    return replace(members, previous=sorted(picked, key=feed.__getitem__, reverse=True))


def confirm_induction(fresh: FreshProbes, members: Members) -> Members:
    nats = _restored(members.induction, fresh.outcomes, "Confirming on fresh probes")
    confirmed = {head: fresh.copies and clearly_positive(won) for head, won in nats.items()}
    members = replace(members, confirmed={**members.confirmed, **confirmed})
    if fresh.copies:
        gap = fresh.experiment.floor.loss - fresh.experiment.intact.loss
        restores = {head: ratio(won, gap) for head, won in nats.items()}
        members = replace(members, restores={**members.restores, **restores})
    return replace(members, induction=members.standing(members.induction))


def confirm_previous(fresh: FreshProbes, members: Members) -> Members:
    """Dropping one changes what the others give without their backups, so the rest go again."""
    if not (members.previous and members.induction):
        return replace(members, previous=members.standing(members.previous))
    feeds, lost = wiring.feeds(fresh.experiment, members.previous, members.induction)
    confirmed = {head: members.feed_of(head, feeds) >= rules.EDGE for head in members.previous}
    members = replace(members, confirmed={**members.confirmed, **confirmed})
    if (standing := members.standing(members.previous)) != members.previous:
        return confirm_previous(fresh, replace(members, previous=standing))
    return replace(members, feeds=feeds, fed=members.weighted(lost))


def with_mixers(fresh: FreshProbes, members: Members) -> Members:
    """In a hybrid, a convolution or a recurrence may do the previous-token head's work."""
    feeds = wiring.mixer_feeds(fresh.experiment, members.previous, members.induction)
    fed = {name: members.weighted(lost) for name, lost in feeds.items()}
    together = fed.pop("all", None)
    mixers = sorted((name for name in fed if fed[name] >= rules.FEEDS), key=lambda n: -fed[n])
    return replace(members, mixers=mixers, fed_with_mixers=together)
