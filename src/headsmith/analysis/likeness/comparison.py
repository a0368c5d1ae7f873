"""The circuit's three matrices in a real model, each worked out when it is first asked for."""

from functools import cached_property

import numpy as np
from torch import Tensor

from headsmith.analysis.experiment import Experiment
from headsmith.analysis.likeness.contexts import Contexts
from headsmith.analysis.likeness.identities import Identities, Pair, diagonal, summed
from headsmith.analysis.likeness.shift import shift
from headsmith.analysis.subjects import Subjects
from headsmith.heads import Head
from headsmith.results.likeness import (
    CopyStep,
    Shift,
    Unrelated,
)

_UNRELATED_PAIRS = 10


class Comparison:
    def __init__(self, experiment: Experiment, seed: int, subjects: Subjects) -> None:
        self.experiment, self.seed, self.subjects = experiment, seed, subjects
        _, self.paths = next(experiment.paths())  # for its weights alone
        self.block_layer = subjects.induction[0].layer
        stop = max(
            *(h.layer for h in subjects.induction), *(h.layer + 1 for h in subjects.previous)
        )
        whole = {self.block_layer, *(head.layer for head in subjects.previous)}
        self.contexts = Contexts(self.paths, seed, stop, whole)
        self.identities = Identities(experiment, self.paths, self.contexts)

    @cached_property
    def labels(self) -> list[str]:
        return self.experiment.model.vocabulary.separate_labels(self.contexts.ids)

    @cached_property
    def shifts(self) -> dict[Head, tuple[Shift, Tensor]]:
        return {head: shift(self.contexts, head) for head in self.subjects.previous}

    @cached_property
    def matches(self) -> dict[Head, dict[str, Pair]]:
        """By induction head, then by pair."""
        found: dict[Head, dict[str, Pair]] = {}
        for source, target in self.subjects.pairs:
            found.setdefault(target, {})[f"{source}>{target}"] = self.identities.match(
                source, target
            )
        return found

    @cached_property
    def copies(self) -> dict[str, Pair]:
        return {str(head): self.identities.copy(head) for head in self.subjects.induction}

    def unrotated_shares(self) -> dict[str, float]:
        return {
            f"{source}>{target}": diagonal(self.identities.match(source, target, 0).effective).share
            for source, target in self.subjects.pairs
            if self.paths.attention(target.layer).rotary
        }

    def unrelated(self) -> Unrelated:
        """The same induction heads, matched through earlier heads that are not members."""
        members = {*self.subjects.previous, *self.subjects.induction}
        pairs = [
            (source, target)
            for target in self.subjects.induction
            for source in self.experiment.heads
            if source.layer < target.layer and source not in members
        ]
        order = np.random.default_rng(self.seed).permutation(len(pairs))[:_UNRELATED_PAIRS]
        shares = {
            f"{source}>{target}": diagonal(self.identities.match(source, target).effective).share
            for source, target in (pairs[i] for i in order)
        }
        values = list(shares.values())
        median = float(np.median(values)) if values else None
        return Unrelated(pairs=shares, median=median, max=max(values, default=None))

    def copy_curve(self) -> list[CopyStep]:
        """The copy as heads are added, the strongest first."""
        steps = []
        running: list[Pair] = []
        for name in sorted(self.copies, key=lambda n: -float(self.copies[n].effective.trace())):
            running = [summed([*running, self.copies[name]])]
            effective, raw = map(diagonal, running[0])
            steps.append(CopyStep(head=name, effective=effective, raw=raw))
        return steps
