"""Chosen heads' attention on one sequence."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from headsmith.errors import HeadsmithError
from headsmith.heads import Head, by_layer
from headsmith.models.checks import require_finite
from headsmith.models.model import Model
from headsmith.models.running import Plan
from headsmith.results.attention import Example

_LEAST_WEIGHT, _MOST_KEYS = 0.01, 12  # of each row, in a stored example


def require_fit(model: Model, ids: Sequence[int]) -> None:
    if len(ids) <= len(model.vocabulary.lead):
        raise HeadsmithError("The text is empty. Give a few words, such as 'A B C A'.")
    if model.context and len(ids) > model.context:
        raise HeadsmithError(
            f"The text has {len(ids)} tokens with the start token, and the model's context is "
            f"{model.context}. Shorten it."
        )


class Collector:
    """A `Watcher` that keeps the patterns of some heads, for one sequence."""

    def __init__(self, model: Model, heads: Sequence[Head], length: int) -> None:
        self.model, self.numbers = model, by_layer(heads)
        self.patterns = {head: np.zeros((length, length), dtype=np.float32) for head in heads}

    def __call__(self, layer: int, first: int, pattern: Tensor) -> None:
        for number in self.numbers.get(layer, ()):
            piece = pattern[0, number].float().cpu()
            require_finite(self.model, piece)
            self.patterns[Head(layer, number)][first : first + len(piece), : piece.shape[1]] = (
                piece.numpy()
            )


def patterns_of(model: Model, ids: Sequence[int], heads: Sequence[Head]) -> dict[Head, np.ndarray]:
    require_fit(model, ids)
    collector = Collector(model, heads, len(ids))
    model.run(np.array([ids]), Plan(watch=collector, stop=max(head.layer for head in heads) + 1))
    return collector.patterns


def example(model: Model, ids: Sequence[int], heads: Sequence[Head]) -> Example:
    return example_of(model.vocabulary.labels(ids), patterns_of(model, ids, heads))


def example_of(labels: list[str], patterns: dict[Head, np.ndarray]) -> Example:
    def largest(row: np.ndarray) -> list[tuple[int, float]]:
        keys = np.flatnonzero(row >= _LEAST_WEIGHT)
        keys = keys[np.argsort(-row[keys], kind="stable")][:_MOST_KEYS]
        return [(int(key), round(float(row[key]), 3)) for key in keys]

    return Example(
        tokens=labels, patterns={str(h): list(map(largest, rows)) for h, rows in patterns.items()}
    )
