"""From heads over named blocks to the weights of a real architecture, norms and all."""

import math

import numpy as np

from headsmith.making.planting.design import DECOYS
from headsmith.making.planting.heads import PlantedHeads
from headsmith.models.assembling import SPECIAL, Blueprint, LayerWeights

# The constant is stored this large, so every position has nearly the same length and each norm
# does next to nothing.
_BALLAST = 300.0


class StreamLayout:
    def __init__(self, planted: PlantedHeads) -> None:
        self.planted, design = planted, planted.design
        padded = design.heads * math.ceil((planted.blocks.width + 1) / design.heads)
        self.width = padded if planted.rotary else design.heads * planted.d_head
        self.write, self.read = self._basis()
        self.layers = [self._layer(n) for n in range(design.layers)]

    def _basis(self) -> tuple[np.ndarray, np.ndarray]:
        """Named coordinates → the stream, and back. Every write sums to zero, to suit LayerNorm."""
        named, width, ones = self.planted.blocks.width, self.width, np.ones(self.width)
        if self.planted.design.basis == "random":
            random = np.random.default_rng([self.planted.design.seed, 1])
            axes = np.linalg.qr(np.c_[ones, random.normal(size=(width, named))])[0][:, 1:]
        else:  # a Householder reflection takes a spare axis to all ones, and barely moves the rest
            normal = ones / math.sqrt(width) - np.eye(width)[-1]
            axes = (np.eye(width) - 2 * np.outer(normal, normal) / (normal @ normal))[:, :named]
        sizes = np.r_[np.ones(named - 1), _BALLAST]
        return (axes * sizes).T, axes / sizes

    def _layer(self, layer: int) -> LayerWeights:
        planted, design = self.planted, self.planted.design
        shape = (planted.blocks.width, planted.d_head)
        W_Q, W_K, W_V = (
            np.zeros((n, *shape)) for n in (design.heads, design.kv_heads, design.kv_heads)
        )
        W_O = np.zeros((design.heads, *shape[::-1]))
        here = [place for place in planted.roles if place.layer == layer]
        for place in sorted(here, key=lambda place: planted.roles[place] not in DECOYS):
            head, group = planted.head(place), place.number // (design.heads // design.kv_heads)
            W_Q[place.number], W_O[place.number] = head.W_Q, head.W_O
            # A shared key holds position and token in different dimensions. Members come last,
            # so a shared value is theirs.
            W_K[group], W_V[group] = np.where(head.W_K != 0, head.W_K, W_K[group]), head.W_V
        return LayerWeights(W_Q, W_K, W_V, W_O)

    def blueprint(self, noise: float) -> Blueprint:
        """The same seed gives the same noise at every size, so accuracy falls smoothly with it."""
        planted = self.planted
        random = np.random.default_rng([planted.design.seed, 2])

        def noisy(W: np.ndarray) -> np.ndarray:
            return W + noise * random.standard_normal(W.shape, dtype=np.float32) if noise else W

        def placed(layer: LayerWeights) -> LayerWeights:
            W_Q, W_K, W_V = (self.read @ noisy(W) for W in (layer.W_Q, layer.W_K, layer.W_V))
            return LayerWeights(W_Q, W_K, W_V, noisy(layer.W_O)[..., :-1] @ self.write[:-1])

        tokens, positions, unembedding = planted.embeddings(len(SPECIAL))
        return Blueprint(
            embedding=tokens @ self.write,
            positions=None if positions is None else positions @ self.write,
            layers=[placed(layer) for layer in self.layers],
            unembedding=unembedding @ self.read.T,
            norm_gain=_BALLAST / math.sqrt(self.width),
            context=planted.design.context,
            rotary_base=planted.rotary_base,
        )
