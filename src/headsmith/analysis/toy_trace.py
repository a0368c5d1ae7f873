"""Run words through a hand-built circuit and keep what a learner needs to see."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headsmith.errors import HeadsmithError
from headsmith.handmade import circuit, hard
from headsmith.handmade.induction import gains_of, induction_toy
from headsmith.handmade.matrices import Axis, Blocks
from headsmith.handmade.toy import PARTS, Toy, ToyHead
from headsmith.results.base import versions_of
from headsmith.results.trace import Excerpt, HeadExcerpt, StreamExcerpt, Trace, WeightBlock

MOST_TOKENS = 2048
SHOWN = 8  # positions, and words, in an excerpt
_MOST_NUMBERS = 250_000_000  # in a run's matrices and activations: 2 GB


def trace_words(
    words: Sequence[str],
    vocabulary: Sequence[str],
    gains: circuit.Gains | None = None,
    hard_attention: bool = False,
    bos: bool = True,
    weights: bool = False,
    toy: Toy | None = None,
) -> Trace:
    """With no `toy`, the stock one at `gains`, or its idealised hard form."""
    number = {word: index for index, word in enumerate(vocabulary)}
    ids, ideal = [number[word] for word in words], hard_attention and toy is None
    bos = bos and not ideal
    matches = hard.hard_scores(ids)
    counts = hard.by_token(ids, matches, len(vocabulary))
    continuations = {w: int(n) for w, n in zip(vocabulary, counts, strict=True) if n}
    leaders = [word for word, count in continuations.items() if count == counts.max()]
    match_positions = (np.flatnonzero(matches) + 1 + bos).tolist()
    padded: list[str | None] = [None, *words] if bos else list(words)
    if ideal:
        attention = hard.hard_attention(ids)
        probabilities = hard.by_token(ids, attention, len(vocabulary))
        excerpt = _excerpt(padded, vocabulary, match_positions)
    else:
        if (used := toy) is None:
            gains = gains or circuit.default_gains(len(ids), len(vocabulary))
            used = induction_toy(gains)
        run = checked_run(used, padded, vocabulary, hard_attention)
        attention, probabilities = run.layers[-1][0].pattern[-1], run.probabilities
        attended = [int(h.pattern[-1].argmax()) for heads in run.layers[::-1] for h in heads]
        likeliest = vocabulary[int(probabilities.argmax())]
        excerpt = _excerpt(padded, vocabulary, match_positions, attended, likeliest)
        _Cutter(run, excerpt).fill(used, weights)
    # Counting says when the induction circuit has an answer. Any other has one if a word leads.
    decided = len(leaders) == 1
    if toy and not gains_of(toy):
        decided = (probabilities > probabilities.max() - 1e-9).sum() == 1
    return Trace(
        versions=versions_of([]),
        tokens=list(words),
        vocabulary=list(vocabulary),
        gains=gains,
        hard=hard_attention,
        bos=bos,
        prediction=vocabulary[int(probabilities.argmax())] if decided else None,
        matched=bool(leaders),
        tied=leaders if len(leaders) > 1 else [],
        expected=leaders[0] if len(leaders) == 1 else None,
        continuations=continuations,
        match_positions=match_positions,
        probabilities=dict(zip(vocabulary, probabilities.tolist(), strict=True)),
        attention=attention.tolist(),
        circuit=toy.to_dict() if toy else None,
        excerpt=excerpt,
    )


def checked_run(
    toy: Toy, words: Sequence[str | None], vocabulary: Sequence[str], hard_attention: bool = False
) -> circuit.Run:
    length = len(words)
    blocks = Blocks(toy, vocabulary, length)
    numbers = sum(
        2 * length * (length + blocks.width)
        + (blocks.width + length) * sum(blocks.size(a) for p in PARTS for a in blocks.axes(head, p))
        for heads in toy.layers
        for head in heads
    )
    if numbers > _MOST_NUMBERS:
        raise HeadsmithError(
            f"On {length:,} positions and {len(vocabulary):,} words this toy takes {numbers:,} "
            f"numbers, and the limit is {_MOST_NUMBERS:,}. Shorten the text or the vocabulary."
        )
    with np.errstate(all="ignore"):
        run = circuit.run(toy, words, vocabulary, hard_attention)
    scores = (head.scores for heads in run.layers for head in heads)
    if not all(np.isfinite(values).all() for values in (run.streams[-1], *scores)):
        raise HeadsmithError("This toy's numbers grow too large to hold. Lower its gains.")
    return run


def _excerpt(
    words: Sequence[str | None],
    vocabulary: Sequence[str],
    matches: list[int],
    attended: Sequence[int] = (),
    likeliest: str | None = None,
) -> Excerpt:
    """The positions and words that matter."""
    last = len(words) - 1
    wanted = [
        last,
        *attended,
        last - 1,
        0,
        *(p for match in matches for p in (match, match - 1)),
        1,
    ]
    most = max(SHOWN, len(attended) + 1)
    positions = (
        list(range(last + 1)) if last < SHOWN else sorted(list(dict.fromkeys(wanted))[:most])
    )
    seen = {likeliest, *(words[position] for position in positions)}
    kept = [word for word in vocabulary if word in seen or len(vocabulary) <= SHOWN]
    return Excerpt(positions=positions, words=kept)


class _Cutter:
    """Cuts a run down to an excerpt's positions and words."""

    def __init__(self, run: circuit.Run, excerpt: Excerpt) -> None:
        self.run, self.blocks, self.excerpt, self.rows = run, run.blocks, excerpt, excerpt.positions

    def _kept(self, axis: Axis) -> dict[int, str]:
        if axis == "token":
            return {self.blocks.words[word]: word for word in self.excerpt.words}
        if axis == "position":
            return {position: f"#{position}" for position in self.rows}
        return {n: f"d{n}" for n in range(min(SHOWN, int(axis)))}

    def _columns(self, block: str) -> list[int]:
        return [self.blocks[block].start + n for n in self._kept(self.blocks.kinds[block])]

    def _dimensions(self, head: ToyHead, part: str) -> dict[int, str]:
        """Where a head has several terms, each name begins with its term's number."""
        axes, found, start = self.blocks.axes(head, part), dict[int, str](), 0
        for term, axis in enumerate(axes, start=1):
            lead = f"{term}:" if len(axes) > 1 else ""
            found |= {start + n: lead + name for n, name in self._kept(axis).items()}
            start += self.blocks.size(axis)
        return found

    def _stream(self, depth: int) -> StreamExcerpt:
        rows = self.run.streams[depth][self.rows]
        return {name: rows[:, self._columns(name)].tolist() for name in self.blocks.kinds}

    def fill(self, toy: Toy, weights: bool) -> None:
        self.excerpt.embedded = self._stream(0)
        for depth, (heads, runs) in enumerate(zip(toy.layers, self.run.layers, strict=True), 1):
            for number, (head, seen) in enumerate(zip(heads, runs, strict=True)):
                axes = self._dimensions(head, "query")
                self.excerpt.layers.append(
                    HeadExcerpt(
                        layer=depth,
                        axes=list(axes.values()),
                        query=seen.queries[-1, list(axes)].tolist(),
                        keys=seen.keys[np.ix_(self.rows, list(axes))].tolist(),
                        scores=seen.scores[-1, self.rows].tolist(),
                        weights=seen.pattern[-1, self.rows].tolist(),
                        stream=self._stream(depth) if head is heads[-1] else None,
                    )
                )
                for block in self._weights(head, seen) if weights else ():
                    self.excerpt.weights.append(WeightBlock(layer=depth, head=number, **block))

    def _weights(self, head: ToyHead, seen: circuit.Attending) -> Iterator[dict[str, Any]]:
        for part, name in PARTS.items():
            matrix, axes = getattr(seen.head, name), self._dimensions(head, part)
            by_stream = matrix.T if part == "output" else matrix
            for block in (b for b in self.blocks.kinds if by_stream[self.blocks[b]].any()):
                values = by_stream[np.ix_(self._columns(block), list(axes))]
                yield {"matrix": name, "block": block, "shape": matrix.shape} | {
                    "axes": list(axes.values()),
                    "values": (values.T if part == "output" else values).tolist(),
                }
