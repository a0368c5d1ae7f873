"""The residual stream over random contexts, split into what token, predecessor and place add."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from headsmith.models.attention import Attention
from headsmith.models.paths import Paths
from headsmith.progress import tracked

_POSITIONS = 129
_RIDGE = 1e-3  # the three factors share a constant, so plain least squares has no one solution
FACTORS = ("what_i_am", "before_me", "where_i_am")


@dataclass(frozen=True)
class Fit:
    """x ≈ mean + what_i_am[token] + before_me[previous token] + where_i_am[position]"""

    mean: Tensor
    parts: dict[str, Tensor]  # each sums to zero over its rows


class Contexts:
    """Shuffles of some tokens laid end to end, so that each comes as often and seldom repeats."""

    def __init__(
        self,
        paths: Paths,
        ids: np.ndarray,
        seed: int,
        count: int,
        averaged: Collection[int],
        whole: Collection[int] = (),
    ) -> None:
        """Over `count` positions, with token means at layers `averaged` and streams at `whole`."""
        model = self.model = paths.model
        length = min(_POSITIONS, model.context or _POSITIONS) - 1
        count = -(-count // length) * length
        random = np.random.default_rng([seed, len(ids)])
        shuffles = [random.permutation(len(ids)) for _ in range(count // len(ids) + 1)]
        self.ids, self.order = ids, np.concatenate(shuffles)[:count].reshape(-1, length)
        tokens = np.pad(ids[self.order], ((0, 0), (1, 0)), constant_values=model.vocabulary.start)
        sums = {layer: torch.zeros(len(ids), model.width) for layer in averaged}
        self.streams = {layer: torch.empty(*tokens.shape, model.width) for layer in whole}
        for rows in tracked(model.batches(tokens), "Reading the weights on random contexts"):
            streams = model.record(tokens[rows], max(*averaged, *whole, 0), True).stream
            index = model.tensor(self.order[rows]).flatten()
            for layer, total in sums.items():
                standard = paths.attention(layer).standardised(streams[layer])
                total.index_add_(0, index, standard[:, 1:].flatten(0, 1))
            for layer, stream in self.streams.items():
                stream[rows] = streams[layer]
        turns = model.tensor(np.bincount(self.order.ravel()))[:, None]
        self.centres = {layer: total.div_(turns).mean(0) for layer, total in sums.items()}
        self.token_means = {layer: x.sub_(self.centres[layer]) for layer, x in sums.items()}

    def attention(self, layer: int) -> Attention:
        """With the mask and rotation for these contexts' length."""
        return Attention(self.model, layer, self.order.shape[1] + 1)

    def classes(self, rows: slice) -> dict[str, Tensor]:
        """Each sample's row in each factor; -1 where the predecessor is the start token."""
        order = self.order[rows]
        before = np.pad(order[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
        places = np.broadcast_to(np.arange(order.shape[1]), order.shape)
        columns = (self.model.tensor(column.flatten()) for column in (order, before, places))
        return dict(zip(FACTORS, columns, strict=True))

    def fit(self, values: Tensor, rows: slice = slice(None)) -> Fit:
        """Least squares on `values`: sequence × position (from 1) × feature."""
        sizes = [len(self.ids), len(self.ids), self.order.shape[1]]
        total = sum(sizes)
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        columns = [  # the start token's samples go to a spare column, which is dropped
            torch.where(index < 0, total, index + start)
            for index, start in zip(self.classes(rows).values(), starts, strict=True)
        ]
        flat = values[rows].flatten(0, 1)
        mean = flat.mean(0)
        centred = flat - mean
        gram, moments = torch.zeros(total + 1, total + 1), torch.zeros(total + 1, flat.shape[1])
        for column in columns:
            moments.index_add_(0, column, centred)
            for other in columns:
                gram.index_put_((column, other), torch.ones(len(flat)), accumulate=True)
        gram = (gram[:total, :total] + _RIDGE * torch.eye(total)).cpu().double()
        root = torch.linalg.cholesky(gram)
        solved = torch.cholesky_solve(moments[:total].cpu().double(), root).float().to(mean)
        parts = dict(zip(FACTORS, solved.split(sizes), strict=True))
        offset = sum(part.mean(0) for part in parts.values())
        return Fit(mean + offset, {name: part - part.mean(0) for name, part in parts.items()})
