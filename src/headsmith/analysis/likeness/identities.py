"""The match and the copy: two token-by-token matrices that are identities in the toy.

Both stay factored as tokens × d_head until the last product, over 512 tokens and never the whole
vocabulary. Inputs have their mean over tokens taken off, which also removes every bias.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from headsmith.analysis.likeness.contexts import Contexts
from headsmith.heads import Head
from headsmith.models.paths import Paths, typical
from headsmith.probes.repeats import Probes
from headsmith.results.circuit import Input
from headsmith.results.likeness import Diagonal


class Pair(NamedTuple):
    effective: Tensor  # a token's input is its mean stream at the layer
    raw: Tensor  # a token's input is its embedding


def summed(pairs: Sequence[Pair]) -> Pair:
    return Pair(*(torch.stack(parts).sum(0) for parts in zip(*pairs, strict=True)))


def diagonal(matrix: Tensor) -> Diagonal:
    on = matrix.diagonal()
    best_other = matrix.diagonal_scatter(torch.full_like(on, -torch.inf)).amax(1)
    return Diagonal(
        share=float((on > best_other).float().mean()),
        strength=float(on.mean()),
        margin=float((on - best_other).mean()),
        mass=float((on - matrix.logsumexp(1)).exp().mean()),
    )


class Identities:
    def __init__(self, paths: Paths, probes: Probes, contexts: Contexts) -> None:
        """`paths` is a run on `probes`: norms keep the scale that they had there."""
        self.paths, self.contexts, self.scored = paths, contexts, probes.scored
        self.distance = round(probes.distances.mean())
        model = paths.model
        ids = model.tensor(contexts.ids)
        self._embedded = paths.embed(model.network.get_input_embeddings()(ids).float())
        rows = model.unembedding.weight[contexts.ids].to(model.device, torch.float32)
        self._logits = paths.logit_directions(rows - rows.mean(0), self._where_scored)

    def _where_scored(self, scale: Tensor) -> Tensor:
        return scale[:, self.scored].mean()

    def _read(self, kind: Input, head: Head) -> Tensor:
        """(effective, raw) × token × d_head"""
        attention = self.paths.attention(head.layer)
        inputs = torch.stack(
            [self.contexts.token_means[head.layer], attention.standardised(self._embedded)]
        )
        reader = attention.reader(kind, head.number, self.paths.recording.stream[head.layer])
        return (inputs - inputs.mean(1, keepdim=True)) @ reader

    def _through_ov(self, head: Head, directions: Tensor) -> Tensor:
        """What each direction reads of the head's output, for each token that it attends to."""
        W_O = self.paths.attention(head.layer).W_O[head.number]
        return self._read("value", head) @ (W_O @ directions.T)

    def match(self, source: Head, target: Head, distance: int | None = None) -> Pair:
        """Rows are the current token, and columns the token before the key's position."""
        attention, stream = (
            self.paths.attention(target.layer),
            self.paths.recording.stream[target.layer],
        )
        key_reader = attention.reader("key", target.number, stream).T
        if attention.norm:
            key_reader = key_reader * typical(attention.norm.inverse_scale(stream))
        directions = self.paths.pull_back(key_reader, target.layer, source.layer, typical)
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
