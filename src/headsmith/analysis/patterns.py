"""Heads' attention on one sequence."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.experiment import Experiment, run_experiment
from headsmith.errors import HeadsmithError
from headsmith.heads import Head, by_layer
from headsmith.models.checks import require_finite
from headsmith.models.model import Model
from headsmith.models.running import Plan
from headsmith.probes.repeats import FILLERS, LENGTH, Recipe
from headsmith.results.attention import Example

_LEAST_WEIGHT, _MOST_KEYS = 0.02, 8  # of each row, in a stored example
_MOST_WEIGHTS = 100_000  # in all, at about ten bytes each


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


def probe_example(experiment: Experiment, recipe: Recipe) -> Example:
    """Every head on the first probe, or on one of the default length if the probes are long."""
    if not experiment.example:
        short = replace(recipe, length=LENGTH, fillers=min(recipe.fillers, FILLERS))
        experiment = run_experiment(experiment.model, short.draw(count=1), record=False)
    labels = experiment.model.vocabulary.separate_labels(experiment.probes.tokens[0])
    return example_of(labels, experiment.heads, torch.cat(experiment.example))


def example_of(labels: list[str], heads: Sequence[Head], patterns: Tensor) -> Example:
    """`patterns` is head × query × key. The more rows there are, the fewer keys each keeps."""
    room = max(1, _MOST_WEIGHTS // (len(heads) * len(labels)))
    weights, keys = patterns.topk(min(_MOST_KEYS, room, len(labels)))
    kept = weights >= _LEAST_WEIGHT
    pairs = zip(keys[kept].tolist(), weights[kept].double().round(decimals=3).tolist(), strict=True)
    rows = {
        str(head): [list(islice(pairs, count)) for count in counts]
        for head, counts in zip(heads, kept.sum(-1).tolist(), strict=True)
    }
    return Example.model_construct(tokens=labels, patterns=rows)
