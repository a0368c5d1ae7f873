"""An induction circuit with no training: two attention heads that continue A B … A with B.

The residual stream has one row per position and three blocks of one-hots:

    what I am     the token here
    before me     empty, until layer 1 writes the previous token into it
    where I am    the position

    layer   query                       key               value            written to
    1       g1 × where I am, one back   g1 × where I am   what I am        before me
    2       g2 × what I am              g2 × before me    g3 × what I am   what I am
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Stream = Float[np.ndarray, "position width"]
Square = Float[np.ndarray, "position position"]


class Gains(NamedTuple):
    shift: float  # g1: how sharply layer 1 looks one step back
    match: float  # g2: how sharply layer 2 prefers a matching note
    copy: float  # g3: how loudly the copied token is written


class Blocks(NamedTuple):
    what_i_am: slice
    before_me: slice
    where_i_am: slice
    width: int

    @classmethod
    def sized(cls, vocabulary: int, positions: int) -> "Blocks":
        v, width = vocabulary, 2 * vocabulary + positions
        return cls(slice(0, v), slice(v, 2 * v), slice(2 * v, width), width)

    def read(self, block: slice) -> Float[np.ndarray, "width block"]:
        """The matrix that picks one block out of the stream. Its transpose writes to the block."""
        return np.eye(self.width, block.stop - block.start, k=-block.start)


@dataclass(frozen=True)
class AttentionHead:
    W_Q: Float[np.ndarray, "width key"]
    W_K: Float[np.ndarray, "width key"]
    W_V: Float[np.ndarray, "width value"]
    W_O: Float[np.ndarray, "value width"]


def previous_token_head(blocks: Blocks, gains: Gains, back: int = 1) -> AttentionHead:
    """The shift: position p asks for position p - 1, and notes the token that it finds."""
    where = blocks.read(blocks.where_i_am)
    moved_back = np.zeros_like(where)
    moved_back[:, :-back] = where[:, back:]
    return AttentionHead(
        W_Q=gains.shift * moved_back,
        W_K=gains.shift * where,
        W_V=blocks.read(blocks.what_i_am),
        W_O=blocks.read(blocks.before_me).T,
    )


def induction_head(blocks: Blocks, gains: Gains) -> AttentionHead:
    """The match and the copy: find whose note names my token, and write that one's token."""
    what = blocks.read(blocks.what_i_am)
    return AttentionHead(
        W_Q=gains.match * what,
        W_K=gains.match * blocks.read(blocks.before_me),
        W_V=gains.copy * what,
        W_O=what.T,
    )


def embed(ids: Sequence[int | None], blocks: Blocks) -> Stream:
    """One row per token. `None` is the start token <s>, which has a place but is no word."""
    stream = np.zeros((len(ids), blocks.width))
    for position, token in enumerate(ids):
        stream[position, blocks.where_i_am][position] = 1
        if token is not None:
            stream[position, blocks.what_i_am][token] = 1
    return stream


def softmax(scores: Float[np.ndarray, "*rows n"]) -> Float[np.ndarray, "*rows n"]:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


class Layer(NamedTuple):
    head: AttentionHead
    queries: np.ndarray
    keys: np.ndarray
    scores: Square
    pattern: Square
    stream: Stream  # after the layer has added its output


def attend(stream: Stream, head: AttentionHead) -> Layer:
    queries, keys, values = stream @ head.W_Q, stream @ head.W_K, stream @ head.W_V
    scores = queries @ keys.T
    pattern = softmax(np.where(np.tri(len(stream), dtype=bool), scores, -np.inf))
    return Layer(head, queries, keys, scores, pattern, stream + pattern @ values @ head.W_O)


class Run(NamedTuple):
    blocks: Blocks
    embedded: Stream
    layers: tuple[Layer, Layer]
    probabilities: Float[np.ndarray, " vocabulary"]


def run(ids: Sequence[int | None], vocabulary: int, gains: Gains) -> Run:
    blocks = Blocks.sized(vocabulary, len(ids))
    embedded = embed(ids, blocks)
    first = attend(embedded, previous_token_head(blocks, gains))
    second = attend(first.stream, induction_head(blocks, gains))
    logits = second.stream[-1, blocks.what_i_am]
    return Run(blocks, embedded, (first, second), softmax(logits))


def default_gains(length: int, vocabulary: int) -> Gains:
    """Gains at which one match gets 99%, and the most frequent of several matches wins."""
    # The copy must outweigh the current token's 1 and the rest of the vocabulary. Among up to
    # `length` matches, one extra vote is worth copy / length, which must outweigh that 1 too.
    copy = math.ceil(max(1 + math.log(200 * vocabulary), 2 * length))
    # A match scores gain², so at most length / exp(gain²) leaks, and the copy amplifies the leak.
    sharp = math.ceil(10 * math.sqrt(math.log(1e4 * length * copy))) / 10
    return Gains(sharp, sharp, copy)
