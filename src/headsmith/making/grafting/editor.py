"""A private copy of a model, and the writing of new weights into its heads."""

import numpy as np
import torch
from torch import Tensor

from headsmith.errors import HeadsmithError
from headsmith.heads import Head
from headsmith.making.grafting.solving import Affine
from headsmith.models.attention import Attention
from headsmith.models.editing import has_bias, rewrite, rewrite_output
from headsmith.models.loading import open_model
from headsmith.models.model import Model
from headsmith.progress import tracked
from headsmith.results.circuit import Input


class HeadEditor:
    def __init__(self, source: Model, heads: list[Head]) -> None:
        self.model = open_model(source.network, source.vocabulary.tokenizer)
        sample = self.model.record(np.full((1, 2), source.vocabulary.start))
        self.layers = {head.layer: Attention(self.model, head.layer, sample) for head in heads}

    def sharers(self, head: Head) -> list[Head]:
        """The other heads that use this one's key and value, which are then left alone."""
        group = self.layers[head.layer].group
        first = head.number - head.number % group
        return [Head(head.layer, n) for n in range(first, first + group) if n != head.number]

    def learned(self, kind: Input, head: Head) -> Affine:
        attention = self.layers[head.layer]
        owner = attention.owner(kind, head.number)
        return Affine(attention.W[kind][:, owner], attention.b[kind][owner])

    def inputs(self, tokens: np.ndarray, layers: set[int]) -> dict[int, Tensor]:
        """What each layer's attention reads: sequence × position × width."""
        parts: dict[int, list[Tensor]] = {layer: [] for layer in layers}
        for rows in tracked(self.model.batches(tokens), "Reading the stream"):
            streams = self.model.record(tokens[rows], max(layers), streams_only=True).stream
            for layer, part in parts.items():
                part.append(self.layers[layer].normed(streams[layer]))
        return {layer: torch.cat(part) for layer, part in parts.items()}

    def realised(self, head: Head, wanted: Affine, one: Tensor) -> Affine:
        return wanted if has_bias(self.layers[head.layer], "query") else wanted.without_bias(one)

    def write_pattern(self, head: Head, query: Affine, key: Affine) -> None:
        """Their product is the score: the layer's own scaling is undone."""
        attention = self.layers[head.layer]
        if attention.head_norms:
            raise HeadsmithError(
                f"{self.model.name} normalises its queries and keys, which would undo the sizes "
                "that a graft gives them. Graft a model with no QK-norm."
            )
        query = query.times(1 / attention.scale)
        rewrite(attention, "query", head.number, query.W, query.b)
        if not self.sharers(head):
            rewrite(attention, "key", head.number, key.W, key.b)

    def write_content(self, head: Head, value: Affine, W_O: Tensor) -> None:
        attention = self.layers[head.layer]
        if not self.sharers(head):
            rewrite(attention, "value", head.number, value.W, value.b)
        rewrite_output(self.model, head, W_O)

    def wipe(self, head: Head) -> None:
        nothing = self.learned("key", head).times(0)
        self.write_pattern(head, nothing, nothing)

    def remove(self, head: Head, mean: Tensor) -> None:
        """Its mean output goes into the layer's bias, if there is one."""
        W_O = self.layers[head.layer].W_O[head.number]
        rewrite_output(self.model, head, torch.zeros_like(W_O), mean @ W_O)
