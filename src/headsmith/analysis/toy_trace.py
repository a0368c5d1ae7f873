"""Run words through the hand-built circuit and keep what a learner needs to see."""

from collections.abc import Sequence

import numpy as np

from headsmith.handmade import circuit, hard
from headsmith.results.base import versions_of
from headsmith.results.trace import (
    BLOCK_NAMES,
    Excerpt,
    LayerExcerpt,
    StreamExcerpt,
    Trace,
    WeightBlock,
)

MOST_TOKENS = 2048
SHOWN = 8  # positions, and words, in an excerpt


def trace_words(
    words: Sequence[str],
    vocabulary: Sequence[str],
    gains: circuit.Gains | None = None,
    hard_attention: bool = False,
    bos: bool = True,
    weights: bool = False,
) -> Trace:
    number = {word: index for index, word in enumerate(vocabulary)}
    ids = [number[word] for word in words]
    bos = bos and not hard_attention
    matches = hard.hard_scores(ids)
    counts = hard.by_token(ids, matches, len(vocabulary))
    continuations = {w: int(n) for w, n in zip(vocabulary, counts, strict=True) if n}
    leaders = [word for word, count in continuations.items() if count == counts.max()]
    match_positions = (np.flatnonzero(matches) + 1 + bos).tolist()

    padded: list[int | None] = [None, *ids] if bos else list(ids)
    positions = _positions_that_matter(len(padded), match_positions)
    columns = _words_that_matter([padded[p] for p in reversed(positions)], len(vocabulary))
    excerpt = Excerpt(positions=positions, words=[vocabulary[i] for i in columns])
    if hard_attention:
        gains, attention = None, hard.hard_attention(ids)
        probabilities = hard.by_token(ids, attention, len(vocabulary))
    else:
        gains = gains or circuit.default_gains(len(ids), len(vocabulary))
        run = circuit.run(padded, len(vocabulary), gains)
        attention, probabilities = run.layers[1].pattern[-1], run.probabilities
        _fill(excerpt, run, columns, weights)

    decided = len(leaders) == 1
    return Trace(
        versions=versions_of([]),
        tokens=list(words),
        vocabulary=list(vocabulary),
        gains=gains,
        hard=hard_attention,
        bos=bos,
        prediction=vocabulary[int(probabilities.argmax())] if decided else None,
        matched=bool(leaders),
        tied=[] if decided else leaders,
        expected=leaders[0] if decided else None,
        continuations=continuations,
        match_positions=match_positions,
        probabilities=dict(zip(vocabulary, probabilities.tolist(), strict=True)),
        attention=attention.tolist(),
        excerpt=excerpt,
    )


def _positions_that_matter(count: int, matches: list[int]) -> list[int]:
    if count <= SHOWN:
        return list(range(count))
    wanted = [count - 1, count - 2, 0, *(p for match in matches for p in (match, match - 1)), 1]
    return sorted(list(dict.fromkeys(wanted))[:SHOWN])


def _words_that_matter(shown: list[int | None], vocabulary: int) -> list[int]:
    if vocabulary <= SHOWN:
        return list(range(vocabulary))
    return sorted({token for token in shown if token is not None})


def _fill(excerpt: Excerpt, run: circuit.Run, columns: list[int], weights: bool) -> None:
    rows = excerpt.positions
    kept = {"what_i_am": columns, "before_me": columns, "where_i_am": rows}

    def cut(stream: np.ndarray) -> StreamExcerpt:
        return StreamExcerpt(
            **{
                name: stream[rows, getattr(run.blocks, name)][:, kept[name]].tolist()
                for name in kept
            }
        )

    excerpt.embedded = cut(run.embedded)
    for depth, (layer, axes) in enumerate(zip(run.layers, (rows, columns), strict=True), start=1):
        excerpt.layers.append(
            LayerExcerpt(
                query=layer.queries[-1, axes].tolist(),
                keys=layer.keys[rows][:, axes].tolist(),
                scores=layer.scores[-1, rows].tolist(),
                weights=layer.pattern[-1, rows].tolist(),
                stream=cut(layer.stream),
            )
        )
        if weights:
            excerpt.weights += _weight_blocks(depth, layer.head, run.blocks, kept)


def _weight_blocks(
    depth: int, head: circuit.AttentionHead, blocks: circuit.Blocks, kept: dict[str, list[int]]
) -> list[WeightBlock]:
    found = []
    for name, matrix in vars(head).items():
        for block in BLOCK_NAMES:
            part = getattr(blocks, block)
            values = matrix[:, part] if name == "W_O" else matrix[part]
            if values.any():
                shown = values[np.ix_(kept[block], kept[block])].tolist()
                found.append(
                    WeightBlock(
                        layer=depth, matrix=name, block=block, shape=matrix.shape, values=shown
                    )
                )
    return found
