"""From heads over named blocks to the weights of a real architecture, norms and all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headsmith.handmade.matrices import Blocks
from headsmith.handmade.toy import WHAT, WHERE
from headsmith.models.assembling import SPECIAL, Blueprint, LayerWeights

# The constant is stored this large, so every position has nearly the same length and each norm
# does next to nothing.
_BALLAST = 300.0


class Axes(NamedTuple):
    write: np.ndarray  # named coordinates → the stream
    read: np.ndarray  # and back


def spread_axes(named: int, width: int, basis: str, seed: int) -> Axes:
    """Orthogonal, with the constant in every dimension. Each sums to zero, to suit LayerNorm."""
    ones = np.ones(width)
    if basis == "random":
        random = np.random.default_rng([seed, 1])
        axes = np.linalg.qr(np.c_[ones, random.normal(size=(width, named))])[0][:, 1:]
    else:  # a Householder reflection takes a spare axis to all ones, and barely moves the rest
        normal = ones / math.sqrt(width) - np.eye(width)[-1]
        axes = (np.eye(width) - 2 * np.outer(normal, normal) / (normal @ normal))[:, :named]
    sizes = np.r_[np.ones(named - 1), _BALLAST]
    return Axes((axes * sizes).T, axes / sizes)


def exact_axes(named: int, width: int, basis: str, seed: int, ballast: float) -> Axes:
    """The constant has two dimensions to itself, so any size of it leaves the rest unblurred.

    The last dimension stays zero. Reading each against that one undoes LayerNorm's centring.
    """
    write, size = np.zeros((named, width)), named - 1
    noise = np.random.default_rng([seed, 1]).normal(size=(size, size))
    write[:size, :size] = np.linalg.qr(noise)[0] if basis == "random" else np.eye(size)
    write[-1, -3:-1] = ballast / math.sqrt(2), -ballast / math.sqrt(2)
    read = write.T / np.square(write).sum(1)
    read[-1] = -read.sum(0)
    return Axes(write, read)


@dataclass(frozen=True)
class StreamLayout:
    blocks: Blocks  # the last is a constant 1
    layers: list[LayerWeights]
    axes: Axes
    seed: int = 0
    rotary: tuple[int, float] | None = None  # the context and the base; or positions are learned
    special_logit: float = 0.0
    also_logits: Sequence[str] = ()  # blocks that are added to what_i_am

    def blueprint(self, noise: float = 0.0) -> Blueprint:
        """The same seed gives the same noise at every size, so accuracy falls smoothly with it."""
        random, (write, read) = np.random.default_rng([self.seed, 2]), self.axes

        def noisy(W: np.ndarray) -> np.ndarray:
            return W + noise * random.standard_normal(W.shape, dtype=np.float32) if noise else W

        def placed(layer: LayerWeights) -> LayerWeights:
            W_Q, W_K, W_V = (read @ noisy(W) for W in (layer.W_Q, layer.W_K, layer.W_V))
            return LayerWeights(W_Q, W_K, W_V, noisy(layer.W_O)[..., :-1] @ write[:-1])

        blocks, special = self.blocks, len(SPECIAL)  # special tokens are no word
        tokens = np.pad(blocks.read(WHAT).T, ((special, 0), (0, 0)))
        unembedding = tokens.copy()
        tokens[:, -1], unembedding[:special, -1] = 1, self.special_logit
        for name in self.also_logits:
            unembedding[special:] += blocks.read(name).T
        return Blueprint(
            embedding=tokens @ write,
            positions=None if self.rotary else blocks.read(WHERE).T[: blocks.length] @ write,
            layers=list(map(placed, self.layers)),
            unembedding=unembedding @ read.T,
            norm_gain=float(np.linalg.norm(write[-1])) / math.sqrt(len(read)),
            context=self.rotary[0] if self.rotary else blocks.length,
            rotary_base=self.rotary[1] if self.rotary else None,
        )
