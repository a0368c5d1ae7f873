"""The match and the copy: two token-by-token matrices that are identities in the toy.

Both stay factored as tokens × d_head until the last product, over 512 tokens and never the whole
vocabulary. Inputs have their mean over tokens taken off, which also removes every bias.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from headsmith.analysis.experiment import Experiment
from headsmith.analysis.likeness.contexts import Contexts
from headsmith.heads import Head
from headsmith.models.paths import Paths, Scales
from headsmith.models.products import linear, product
from headsmith.results.circuit import Input
from headsmith.results.likeness import Diagonal


class Pair(NamedTuple):
    effective: Tensor  # a token's input is its mean stream at the layer
    raw: Tensor  # a token's input is its embedding


def summed(pairs: Sequence[Pair]) -> Pair:
    return Pair(*(reduce(torch.add, parts) for parts in zip(*pairs, strict=True)))


def diagonal(matrix: Tensor) -> Diagonal:
    on = matrix.diagonal()
    best_other = matrix.diagonal_scatter(torch.full_like(on, -torch.inf)).amax(1)
    return Diagonal(
        share=float((on > best_other).float().mean()),
        strength=float(on.mean()),
        margin=float((on - best_other).mean()),
        mass=float((on - matrix.logsumexp(1)).exp().mean()),
    )


def _mean_scales(experiment: Experiment, layers: int) -> tuple[Scales, Scales]:
    """By position, over every batch: of the norms on the way, and of those inside attention."""
    on_the_way: Scales = {}
    inside: Scales = {}
    for _, paths in experiment.paths():
        own = {
            (name, layer): scale
            for layer in range(layers)
            for name, scale in paths.attention(layer).scales(paths.recording.stream[layer]).items()
        }
        for totals, scales in ((on_the_way, paths.scales), (inside, own)):
            for norm, scale in scales.items():
                totals[norm] = totals.get(norm, 0) + scale.sum(0) / len(experiment.probes)
    return on_the_way, inside


class Identities:
    """Norms keep the mean scale that they had on the experiment's probes."""

    def __init__(self, experiment: Experiment, paths: Paths, contexts: Contexts) -> None:
        self.paths, self.contexts = paths, contexts
        self.distance = round(experiment.probes.distances.mean())
        model, scored = experiment.model, experiment.probes.scored
        scales, self._attention_scales = _mean_scales(experiment, len(contexts.token_means))
        self._where_scored = {norm: scale[scored].mean() for norm, scale in scales.items()}
        # The start token's stream is often enormous.
        self._typical = {norm: scale[1:].mean() for norm, scale in scales.items()}
        self._inputs: dict[int, Tensor] = {}
        ids = model.tensor(contexts.ids)
        self._embedded = paths.embed(model.network.get_input_embeddings()(ids).float())
        rows = model.unembedding.weight[contexts.ids].to(model.device, torch.float32)
        self._logits = paths.logit_directions(rows - rows.mean(0), self._where_scored)

    def _reader(self, kind: Input, head: Head) -> Tensor:
        """width × d_head, with every gain folded in, and a QK-norm's scale."""
        attention = self.paths.attention(head.layer)
        W, scale = (
            attention.folded(kind, head.number),
            self._attention_scales.get((kind, head.layer)),
        )
        return W if scale is None else W * scale[:, attention.owner(kind, head.number)].mean()

    def _read(self, kind: Input, head: Head) -> Tensor:
        """(effective, raw) × token × d_head"""
        if head.layer not in self._inputs:
            raw = self.paths.attention(head.layer).standardised(self._embedded)
            inputs = torch.stack([self.contexts.token_means[head.layer], raw])
            self._inputs[head.layer] = inputs - inputs.mean(1, keepdim=True)
        return product(self._inputs[head.layer], self._reader(kind, head))

    def _through_ov(self, head: Head, directions: Tensor) -> Tensor:
        """What each direction reads of the head's output, for each token that it attends to."""
        W_O = self.paths.attention(head.layer).W_O[head.number]
        return linear(self._read("value", head), linear(directions, W_O))

    def match(self, source: Head, target: Head, distance: int | None = None) -> Pair:
        """Rows are the current token, and columns the token before the key's position."""
        attention, key_reader = self.paths.attention(target.layer), self._reader("key", target).T
        if attention.norm:
            key_reader = key_reader * self._attention_scales["input", target.layer][1:].mean()
        directions = self.paths.pull_back(key_reader, target.layer, source.layer, self._typical)
        keys = attention.rotate(self._through_ov(source, directions), 0)
        queries = attention.rotate(
            self._read("query", target), self.distance if distance is None else distance
        )
        return Pair(*(queries @ keys.mT * attention.scale))

    def copy(self, head: Head) -> Pair:
        """Rows are the token attended to, and columns the logits."""
        layers = self.paths.model.layers
        directions = self.paths.pull_back(self._logits, layers, head.layer, self._where_scored)
        return Pair(*self._through_ov(head, directions))
