"""Score every head's attention while a pass goes by, keeping at most one short sequence's."""

import numpy as np
import torch
from torch import Tensor

from headsmith.models.checks import require_finite
from headsmith.models.model import Model, to_numpy
from headsmith.probes.task import KINDS_OF_KEY, Task

LONGEST_EXAMPLE = 64


class Scorer:
    """A `Watcher` that adds up each head's attention on a task's expected keys, by measure."""

    def __init__(self, model: Model, task: Task) -> None:
        assert task.expected is not None
        self.model, self.expected = model, task.expected
        self.counts = self.expected.queries.sum(1)  # sequence × measure
        self._keys, self._queries = map(model.tensor, self.expected[:2])
        self._sums = torch.zeros(len(task.tokens), model.layers, model.heads, self.counts.shape[1])
        self.example: list[Tensor] = []  # by layer: the first sequence's patterns, if it is short

    def __call__(self, layer: int, first: int, pattern: Tensor) -> None:
        sequences, heads, rows, _ = pattern.shape
        if self.expected.queries.shape[1] <= LONGEST_EXAMPLE:
            self.example.append(pattern[0].to(self._sums, copy=True))
        start, stop = np.searchsorted(self.expected.keys[1], [first, first + rows])
        sequence, query, key, kind = self._keys[:, start:stop]
        picked = pattern.to(self._sums)[sequence, :, query - first, key]
        on_keys = torch.zeros(sequences * rows * len(KINDS_OF_KEY), heads)
        on_keys.index_add_(0, (sequence * rows + query - first) * len(KINDS_OF_KEY) + kind, picked)
        by_measure = on_keys.view(sequences, rows, -1, heads)[:, :, list(self.expected.kinds)]
        counted = self._queries[:, first : first + rows, :, None]
        self._sums[:, layer] += (by_measure * counted).sum(1).mT

    @property
    def sums(self) -> np.ndarray:
        """sequence × layer × head × measure"""
        require_finite(self.model, self._sums)
        return to_numpy(self._sums)

    @property
    def chance(self) -> np.ndarray:
        """sequence × measure: the sums of a head that spreads its attention evenly."""
        (sequence, query, _, kind), queries, kinds = self.expected
        evenly = np.zeros((*queries.shape[:2], len(KINDS_OF_KEY)))
        np.add.at(evenly, (sequence, query, kind), 1 / (query + 1))
        return (evenly[..., list(kinds)] * queries).sum(1)
