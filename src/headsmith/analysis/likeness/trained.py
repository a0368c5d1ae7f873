"""The circuit's three matrices in a real model, each worked out when it is first asked for."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from headsmith.analysis.experiment import Experiment
from headsmith.analysis.likeness.contexts import Contexts
from headsmith.analysis.likeness.copying import Copier, contest, fitted_copy, joined, unembedding_of
from headsmith.analysis.likeness.identities import Identities, Inputs, diagonal, summed
from headsmith.analysis.likeness.shift import shift
from headsmith.analysis.statistics import share
from headsmith.analysis.subjects import Subjects
from headsmith.heads import Head
from headsmith.models.products import product
from headsmith.probes.pools import SIZE
from headsmith.probes.repeats import Recipe
from headsmith.results.base import Estimate
from headsmith.results.likeness import Ceiling, Shift, Unrelated

_POSITIONS = 4096  # of the contexts: eight turns for each of 512 tokens
_UNRELATED_PAIRS = 10
_FITTED_ON = 2048  # tokens, or twice the width if that is more


class TrainedMatrices:
    def __init__(self, experiment: Experiment, recipe: Recipe, subjects: Subjects) -> None:
        self.experiment, self.recipe, self.subjects = experiment, recipe, subjects
        self.model, self.ids = experiment.model, recipe.pool.compared
        _, self.paths = next(experiment.paths())  # for its weights alone
        self.block_layer = subjects.induction[0].layer
        self.layers = {head.layer for head in (*subjects.previous, *subjects.induction)}
        last = max(self.layers | {head.layer for head in subjects.near_members})
        every = [layer for layer in self.model.attending if layer <= last]
        whole = {self.block_layer, *(head.layer for head in subjects.previous)}
        self.contexts = Contexts(self.paths, self.ids, recipe.seed, _POSITIONS, every, whole)
        self.inputs = self.contexts.token_means
        self.identities = Identities(experiment, self.paths, every)

    @cached_property
    def shifts(self) -> dict[Head, tuple[Shift, Tensor]]:
        return {head: shift(self.contexts, head) for head in self.subjects.previous}

    def matches(self, inputs: Inputs, distance: int | None = None) -> dict[str, Tensor]:
        """Each pair's, and under "all>3.6" the sum of those into each induction head."""
        found: dict[Head, dict[str, Tensor]] = {}
        for source, target in self.subjects.pairs:
            matrix = self.identities.match(source, target, inputs, distance)
            found.setdefault(target, {})[f"{source}>{target}"] = matrix
        pairs = {name: matrix for into in found.values() for name, matrix in into.items()}
        return pairs | {f"all>{head}": summed(into.values()) for head, into in found.items()}

    def copiers(self, heads: Sequence[Head], inputs: Inputs, probed: Experiment) -> list[Copier]:
        """Each as loud as its attention on the right key makes it, in `probed`."""
        return [
            self.identities.copier(head, inputs).scaled(max(probed.score("induction", head), 1e-9))
            for head in heads
        ]

    def unrelated(self) -> Unrelated:
        """The same induction heads, matched through earlier heads that are not members."""
        members = {*self.subjects.previous, *self.subjects.induction}
        pairs = [
            (source, target)
            for target in self.subjects.induction
            for source in self.experiment.heads
            if source.layer < target.layer and source not in members
        ]
        order = np.random.default_rng(self.recipe.seed).permutation(len(pairs))[:_UNRELATED_PAIRS]
        shares = {
            f"{source}>{target}": diagonal(self.identities.match(source, target, self.inputs)).share
            for source, target in (pairs[i] for i in order)
        }
        values = list(shares.values())
        median = float(np.median(values)) if values else None
        return Unrelated(pairs=shares, median=median, max=max(values, default=None))

    def ceiling(self, general: Inputs | None) -> Ceiling | None:
        """A head in the leading one's place, fitted on other tokens that are most like these.

        `general` is the mean input over tokens of any kind.
        """
        model, layer, pool = self.model, self.block_layer, self.recipe.pool
        count = max(_FITTED_ON, 2 * model.width)
        nearest = [*pool.ranked[: count + SIZE], *model.vocabulary.common(count + SIZE)]
        others = np.array(list(dict.fromkeys(nearest)))
        others = others[~np.isin(others, self.ids)][:count]
        if len(others) < model.width:
            return None
        inputs = Contexts(self.paths, others, self.recipe.seed, len(others), [layer]).token_means
        directions = product(unembedding_of(model, others), self.identities.unembedded)
        size = self.paths.attention(layer).d_head
        W_V, W_O = fitted_copy(inputs[layer], directions - directions.mean(0), size)
        writer = product(self.identities.unembedded, W_O)

        def shape(copier: Copier) -> Estimate:
            return share(contest(model, [copier], self.ids).alone[0], 1)

        found = Ceiling(
            shape=shape(Copier(product(self.inputs[layer], W_V), writer)),
            layer=layer,
            size=size,
            fitted_on=others.tolist(),
        )
        if general:
            moved = {n: self.inputs[n] + self.contexts.centres[n] - general[n] for n in general}
            trained = self.copiers(self.subjects.induction, moved, self.experiment)
            found.recentred = shape(Copier(product(moved[layer], W_V), writer))
            found.recentred_together = shape(joined(trained))
        return found
