"""An induction circuit with no training: two attention heads that continue A B … A with B.

The residual stream has one row per position and three blocks of one-hots:

    what I am     the token here
    before me     empty, until layer 1 writes the previous token into it
    where I am    the position

    layer   query                       key               value            written to
    1       g1 × where I am, one back   g1 × where I am   what I am        before me
    2       g2 × what I am              g2 × before me    g3 × what I am   what I am

That table is toys/induction.toml. This file runs it, or any other toy.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from headsmith.handmade.matrices import AttentionHead, Blocks
from headsmith.handmade.toy import WHAT, WHERE, Toy

Stream = Float[np.ndarray, "position width"]
Square = Float[np.ndarray, "position position"]


def embed(words: Sequence[str | None], blocks: Blocks) -> Stream:
    """One row per token. `None` is the start token <s>, which has a place but is no word."""
    stream = np.zeros((len(words), blocks.width))
    for position, word in enumerate(words):
        stream[position, blocks[WHERE]][position] = 1
        if word is not None:
            stream[position, blocks[WHAT]][blocks.words[word]] = 1
    return stream


def softmax(
    scores: Float[np.ndarray, "*rows n"], hard: bool = False
) -> Float[np.ndarray, "*rows n"]:
    """If it is `hard`, the highest scores share all the weight."""
    lead = scores - scores.max(axis=-1, keepdims=True)
    weights = (lead > -1e-9).astype(float) if hard else np.exp(lead)
    return weights / weights.sum(axis=-1, keepdims=True)


class Attending(NamedTuple):
    head: AttentionHead
    queries: np.ndarray
    keys: np.ndarray
    scores: Square
    pattern: Square
    output: Stream


def attend(stream: Stream, head: AttentionHead, hard: bool = False) -> Attending:
    queries, keys, values = stream @ head.W_Q, stream @ head.W_K, stream @ head.W_V
    scores = queries @ keys.T
    pattern = softmax(np.where(np.tri(len(stream), dtype=bool), scores, -np.inf), hard)
    return Attending(head, queries, keys, scores, pattern, pattern @ values @ head.W_O)


class Run(NamedTuple):
    blocks: Blocks
    streams: list[Stream]  # embedded, and then after each layer
    layers: list[list[Attending]]
    probabilities: Float[np.ndarray, " vocabulary"]


def run(
    toy: Toy, words: Sequence[str | None], vocabulary: Sequence[str], hard: bool = False
) -> Run:
    blocks = Blocks(toy, vocabulary, len(words))
    streams, layers = [embed(words, blocks)], []
    for heads in toy.layers:
        layers.append([attend(streams[-1], blocks.matrices(head), hard) for head in heads])
        streams.append(sum((head.output for head in layers[-1]), streams[-1]))
    logits = streams[-1][-1, blocks[WHAT]]
    return Run(blocks, streams, layers, softmax(logits))


class Gains(NamedTuple):
    shift: float  # g1: how sharply layer 1 looks one step back
    match: float  # g2: how sharply layer 2 prefers a matching note
    copy: float  # g3: how loudly the copied token is written


def default_gains(length: int, vocabulary: int) -> Gains:
    """Gains at which one match gets 99%, and the most frequent of several matches wins."""
    # The copy must outweigh the current token's 1 and the rest of the vocabulary. Among up to
    # `length` matches, one extra vote is worth copy / length, which must outweigh that 1 too.
    copy = math.ceil(max(1 + math.log(200 * vocabulary), 2 * length))
    # A match scores gain², so at most length / exp(gain²) leaks, and the copy amplifies the leak.
    sharp = math.ceil(10 * math.sqrt(math.log(1e4 * length * copy))) / 10
    return Gains(sharp, sharp, copy)
