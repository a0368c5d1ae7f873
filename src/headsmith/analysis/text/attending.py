"""Every head's scores on text, where a token may have many earlier matches or none."""

from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from headsmith.analysis.scores import Scorer
from headsmith.analysis.statistics import Tally
from headsmith.heads import Head
from headsmith.models.model import Model, to_numpy
from headsmith.probes.task import ROLES, Task
from headsmith.probes.windows import BUCKETS
from headsmith.results.scores import Chance, HeadScores
from headsmith.results.text import Curve, Curves

_BY_PREFIX = slice(len(ROLES), len(ROLES) + len(BUCKETS))
_BY_DISTANCE = slice(_BY_PREFIX.stop, None)


class FollowingScorer(Scorer):
    """Also notes, for passages, where each of some heads attends most, and with what weight."""

    def __init__(self, model: Model, task: Task, followed: Iterable[Head]) -> None:
        super().__init__(model, task)
        self.attended = {head: np.zeros((2, *task.tokens.shape)) for head in followed}

    def __call__(self, layer: int, first: int, pattern: Tensor) -> None:
        super().__call__(layer, first, pattern)
        for head, attended in self.attended.items():
            if head.layer == layer:  # heads rest on the start token, so that is passed over
                weights, places = pattern[:, head.number, :, 1:].max(-1)
                rows = slice(first, first + pattern.shape[2])
                attended[:, :, rows] = to_numpy(places) + 1, to_numpy(weights)

    def surest(self, heads: Sequence[Head]) -> np.ndarray:
        """(key, weight) × window × position, of whichever head attends most at each position."""
        each = np.stack([self.attended[head] for head in heads])
        return np.take_along_axis(each, each[:, 1:].argmax(0, keepdims=True), 0)[0]


class TextScores:
    def __init__(self, heads: Sequence[Head]) -> None:
        self.heads, self.scores, self.even = heads, Tally(shares=True), Tally()

    def add(self, scorer: Scorer) -> None:
        self.scores.add(scorer.sums, scorer.counts[:, None, None])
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
