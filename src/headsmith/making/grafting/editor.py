"""A private copy of a model, and the writing of new weights into its heads."""

import numpy as np
import torch
from torch import Tensor

from headsmith.errors import HeadsmithError
from headsmith.heads import Head
from headsmith.making.grafting.solving import Affine
from headsmith.models.attention import Attention
from headsmith.models.checks import require_weights
from headsmith.models.editing import has_bias, rewrite, rewrite_output
from headsmith.models.loading import open_model
from headsmith.models.model import Model
from headsmith.progress import tracked
from headsmith.results.circuit import Input


class HeadEditor:
    def __init__(self, source: Model, heads: list[Head]) -> None:
        self.model = open_model(source.network, source.vocabulary.tokenizer)
        require_weights(self.model, "A graft")
        self.layers = {head.layer: Attention(self.model, head.layer, 2) for head in heads}
        for attention in self.layers.values():
            parts = attention.projections
            if (
                "gate" in parts
                or parts["value"].norm
                or not all(p.is_one_matrix for p in parts.values())
            ):
                raise HeadsmithError(
                    f"{source.name} has gated, latent or normalised values, which a graft cannot "
                    "write. Graft a model whose heads are four plain matrices."
                )

    def sharers(self, head: Head) -> list[Head]:
        """The other heads that use this one's key and value, which are then left alone."""
        owners = self.layers[head.layer].projections["key"].owners
        alike = (n for n, owner in enumerate(owners) if owner == owners[head.number])
        return [Head(head.layer, n) for n in alike if n != head.number]

    def learned(self, kind: Input, head: Head) -> Affine:
        return Affine(*self.layers[head.layer].weights(kind, head.number))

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
        if attention.projections["query"].norm or attention.projections["key"].norm:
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
