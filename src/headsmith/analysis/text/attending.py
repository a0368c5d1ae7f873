"""Every head's scores on text, where a token may have many earlier matches or none."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.text.batch import BUCKETS, Batch, bucketed
from headsmith.analysis.text.tally import Tally
from headsmith.heads import Head
from headsmith.models.checks import require_finite
from headsmith.models.model import Model, to_numpy
from headsmith.probes.repeats import ROLES
from headsmith.results.scores import Chance, HeadScores
from headsmith.results.text import Curve, Curves

_BY_PREFIX = slice(len(ROLES), len(ROLES) + len(BUCKETS))
_BY_DISTANCE = slice(_BY_PREFIX.stop, None)


class TextScorer:
    """A `Watcher` for one batch. Its measures are the three roles, then induction by bucket."""

    def __init__(self, model: Model, batch: Batch, followed: Sequence[Head] = ()) -> None:
        self.model = model
        prefix, positions = batch.stacked("prefix"), batch.positions
        roles = np.stack([batch.real & (positions > 0), prefix > 0, prefix > 0], -1)
        counted = np.concatenate([roles, bucketed(prefix), bucketed(batch.stacked("distance"))], -1)
        self.role_of = [*range(len(ROLES)), *[ROLES.index("induction")] * 2 * len(BUCKETS)]
        earlier = batch.stacked("earlier")
        previous = np.broadcast_to(np.eye(len(positions), k=-1, dtype=bool), earlier.shape)
        keys = np.stack([previous, earlier, batch.stacked("induction")], -1)  # s × q × k × role
        evenly = keys.sum(2) / (positions[:, None] + 1)
        self.counts, self.chance = counted.sum(1), (evenly[..., self.role_of] * counted).sum(1)
        self.keys, self.counted = model.tensor(keys), model.tensor(counted.astype(np.float32))
        self.sums = torch.zeros(len(prefix), model.layers, model.heads, counted.shape[-1])
        # For passages: where each followed head attends most, and with what weight.
        self.attended = {head: np.zeros((2, *prefix.shape)) for head in followed}

    def __call__(self, layer: int, first: int, pattern: Tensor) -> None:
        rows, pattern = slice(first, first + pattern.shape[2]), pattern.to(self.sums)
        keys = self.keys[:, rows, : pattern.shape[3]].float()
        on_keys = torch.einsum("shqk,sqkr->shqr", pattern, keys)[..., self.role_of]
        self.sums[:, layer] += (on_keys * self.counted[:, None, rows]).sum(2)
        for head, attended in self.attended.items():
            if head.layer == layer:  # heads rest on the start token, so that is passed over
                weights, places = pattern[:, head.number, :, 1:].max(-1)
                attended[:, :, rows] = to_numpy(places) + 1, to_numpy(weights)


class TextScores:
    def __init__(self, heads: Sequence[Head]) -> None:
        self.heads, self.scores, self.even = heads, Tally(shares=True), Tally()

    def add(self, scorer: TextScorer) -> None:
        require_finite(scorer.model, scorer.sums)
        self.scores.add(to_numpy(scorer.sums), scorer.counts[:, None, None])
        self.even.add(scorer.chance, scorer.counts)

    def by_head(self) -> dict[str, HeadScores]:
        def scores(head: Head) -> HeadScores:
            found = (self.scores.estimate(*head, column) for column in range(len(ROLES)))
            return HeadScores.of(dict(zip(ROLES, filter(None, found), strict=True)))

        return {str(head): scores(head) for head in self.heads}

    def chance(self) -> Chance:
        return Chance(**dict(zip(ROLES, self.even.means, strict=False)))

    def curves(self) -> Curves:
        return Curves(by_prefix=self._curve(_BY_PREFIX), by_distance=self._curve(_BY_DISTANCE))

    def _curve(self, columns: slice) -> Curve:
        counts = self.even.counts[columns]
        means, filled = self.scores.means[..., columns], counts > 0
        return Curve(
            buckets=BUCKETS[filled].tolist(),
            counts=counts[filled].astype(int).tolist(),
            chance=self.even.means[columns][filled].tolist(),
            heads={str(head): means[head][filled].tolist() for head in self.heads},
        )
