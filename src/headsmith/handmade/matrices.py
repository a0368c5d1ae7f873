"""From a toy's terms to W_Q, W_K, W_V and W_O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from jaxtyping import Float

from headsmith.errors import HeadsmithError
from headsmith.handmade.toy import PARTS, STREAM, Term, Toy, ToyHead, sentences

# The head's own dimensions in a pair of terms: "token" or "position", or a plain number.
Axis = str | int


@dataclass(frozen=True)
class AttentionHead:
    W_Q: Float[np.ndarray, "width key"]
    W_K: Float[np.ndarray, "width key"]
    W_V: Float[np.ndarray, "width value"]
    W_O: Float[np.ndarray, "value width"]


class Blocks:
    """The stream's layout: its blocks side by side, for one vocabulary and number of positions."""

    def __init__(
        self, toy: Toy, words: Sequence[str], length: int, extra: Mapping[str, Axis] | None = None
    ) -> None:
        """For sequences of up to `length` positions. Any `extra` blocks come after the toy's."""
        self.own, self.length = toy.blocks, length
        self.kinds: dict[str, Axis] = {**toy.blocks, **(extra or {})}
        self.words = {word: number for number, word in enumerate(words)}
        self.matrix_words = toy.vocab or words  # the rows of any matrix over tokens
        self.positions = self._positions(toy)
        ends = list(accumulate(map(self.size, self.kinds.values())))
        self.slices = dict(zip(self.kinds, map(slice, [0, *ends], ends), strict=False))
        self.width = ends[-1]

    def _positions(self, toy: Toy) -> int:
        """With room for all that heads write beyond the sequence's end."""
        covered, onward = self.length, 0
        for head in (head for heads in toy.layers for head in heads):
            for part in PARTS:
                for term, axis in zip(getattr(head, part), self.axes(head, part), strict=True):
                    onward += max(-term.back, 0)
                    if term.matrix is not None:
                        rows, dimensions = (
                            term.matrix.T if part == "output" else term.matrix
                        ).shape
                        own = rows if self.kinds.get(term.block) == "position" else 0
                        own = int(self._in_stream(rows)) if term.block == STREAM else own
                        covered = max(covered, own, dimensions if axis == "position" else 0)
        return covered + onward

    def _in_stream(self, width: int) -> float:
        """How many positions a stream of that width has."""
        tokens = list(self.own.values()).count("token")
        return (width - tokens * len(self.matrix_words)) / (len(self.own) - tokens)

    def __getitem__(self, name: str) -> slice:
        return self.slices[name]

    def size(self, axis: Axis) -> int:
        return (
            {"token": len(self.words), "position": self.positions}[axis]
            if isinstance(axis, str)
            else axis
        )

    def read(self, name: str) -> Float[np.ndarray, "width block"]:
        """The matrix that picks one block out of the stream. Its transpose writes to the block."""
        return np.eye(self.width, self.size(self.kinds[name]), k=-self[name].start)

    def axes(self, head: ToyHead, part: str) -> list[Axis]:
        """For each term of a part. One with a matrix takes its partner's kind, if that has one."""
        pair = ("query", "key") if part in ("query", "key") else ("value", "output")
        sides = ([term for term in head.terms() if term[0] == side] for side in pair)
        found: list[Axis] = []
        for terms in zip(*sides, strict=True):
            first, second = (self._axis(term, side) for side, _, term in terms)
            fixed = {self._axis(t, side) for side, _, t in terms if t.matrix is None} or {
                first,
                second,
            }
            if len(fixed) > 1:
                size, other = map(_in_words, (first, second))
                raise HeadsmithError(
                    sentences()["sizes"].format(place=terms[0][1], size=size, other=other)
                )
            found += fixed
        return found

    def _axis(self, term: Term, part: str) -> Axis:
        if term.matrix is not None:
            return term.matrix.shape[part != "output"]
        return 1 if term.total else self.kinds[term.block]

    def matrices(self, head: ToyHead) -> AttentionHead:
        found = {}
        for part, name in PARTS.items():
            terms = (term[1:] for term in head.terms() if term[0] == part)
            pairs = zip(terms, self.axes(head, part), strict=True)
            W = np.hstack([self._term(term, part, axis, place) for (place, term), axis in pairs])
            found[name] = W.T if part == "output" else W
        return AttentionHead(**found)

    def _term(self, term: Term, part: str, axis: Axis, place: str) -> np.ndarray:
        """stream × the head's dimensions. An output goes the other way, so it is transposed."""
        W = np.zeros((self.width, self.size(axis)))
        if term.matrix is not None:
            matrix = self._fitted(term.matrix if part == "output" else term.matrix.T, axis, place).T
            for name, rows in self._by_block(matrix, term.block, place).items():
                W[self[name]] = term.gain * self._fitted(rows, self.kinds[name], place)
        elif term.total:
            W[self[term.block]] = term.gain
        else:
            cells = W[self[term.block]].T if part == "output" else W[self[term.block]]
            if term.map is None:  # from position p to p - back
                np.fill_diagonal(cells[max(term.back, 0) :, max(-term.back, 0) :], term.gain)
            for pair in (term.map or {}).items():
                cells[tuple(self._number(word, place) for word in pair)] = term.gain
        return W

    def _number(self, word: str, place: str) -> int:
        if word not in self.words:
            raise HeadsmithError(sentences()["unknown_word"].format(place=place, word=word))
        return self.words[word]

    def _fitted(self, rows: np.ndarray, axis: Axis, place: str) -> np.ndarray:
        """A word or a position that a matrix has no row for gets zeros."""
        fitted = np.zeros((self.size(axis), rows.shape[1]))
        if axis == "position":
            fitted[: len(rows)] = rows
            return fitted
        if len(rows) != (wanted := len(self.matrix_words) if axis == "token" else axis):
            raise HeadsmithError(
                f"{place} has a matrix with a side of {len(rows)}, where {wanted} are needed: "
                f"{_in_words(axis)}. Change the matrix or the vocabulary."
            )
        fitted[[self._number(w, place) for w in self.matrix_words] if axis == "token" else ...] = (
            rows
        )
        return fitted

    def _by_block(self, matrix: np.ndarray, block: str, place: str) -> dict[str, np.ndarray]:
        if block != STREAM:
            return {block: matrix}
        positions, words = self._in_stream(len(matrix)), len(self.matrix_words)
        if positions % 1 or positions < self.length:
            raise HeadsmithError(
                f"{place} has a matrix over a stream of width {len(matrix)}. That must be {words} "
                f"for each token block, and at least {self.length} positions for each other. "
                "Change the matrix, the vocabulary or the length."
            )
        sizes = [words if kind == "token" else int(positions) for kind in self.own.values()]
        return dict(zip(self.own, np.split(matrix, np.cumsum(sizes)[:-1]), strict=True))


def _in_words(axis: Axis) -> str:
    return {"token": "one entry for each word", "position": "one entry for each position"}.get(
        str(axis), f"size {axis}"
    )
