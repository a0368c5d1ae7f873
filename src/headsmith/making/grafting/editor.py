"""A private copy of a model, and the writing of new queries and keys into it."""

import numpy as np
import torch
from torch import Tensor

from headsmith.errors import HeadsmithError
from headsmith.heads import Head
from headsmith.making.grafting.solving import Affine
from headsmith.models.attention import Attention
from headsmith.models.editing import has_bias, rewrite
from headsmith.models.loading import open_model
from headsmith.models.model import Model
from headsmith.progress import tracked
from headsmith.results.circuit import Input


class HeadEditor:
    def __init__(self, source: Model, heads: list[Head]) -> None:
        self.model = open_model(source.network, source.vocabulary.tokenizer)
        sample = self.model.record(np.full((1, 2), source.vocabulary.start))
        self.layers = {head.layer: Attention(self.model, head.layer, sample) for head in heads}
        if any(attention.head_norms for attention in self.layers.values()):
            raise HeadsmithError(
                f"{source.name} normalises its queries and keys, which would undo the sizes that a "
                "graft gives them. Graft a model with no QK-norm."
            )

    def sharers(self, head: Head) -> list[Head]:
        """The other heads that use this one's key. If there are any, the key is left alone."""
        group = self.layers[head.layer].group
        first = head.number - head.number % group
        return [Head(head.layer, n) for n in range(first, first + group) if n != head.number]

    def own_key(self, head: Head) -> Affine:
        attention = self.layers[head.layer]
        owner = attention.owner("key", head.number)
        return Affine(attention.W["key"][:, owner], attention.b["key"][owner])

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

    def write(self, head: Head, query: Affine, key: Affine) -> None:
        """Their product is the score: the layer's own scaling is undone."""
        attention = self.layers[head.layer]
        parts: dict[Input, Affine] = {
            "query": Affine(query.W / attention.scale, query.b / attention.scale)
        }
        if not self.sharers(head):
            parts["key"] = key
        for kind, part in parts.items():
            rewrite(attention, kind, head.number, part.W, part.b)

    def wipe(self, head: Head) -> None:
        key = self.own_key(head)
        nothing = Affine(torch.zeros_like(key.W), torch.zeros_like(key.b))
        self.write(head, nothing, nothing)
