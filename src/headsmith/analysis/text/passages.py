"""The passages on which heads help most, hurt most, or attend most."""

from typing import NamedTuple

import numpy as np

from headsmith.models.vocabulary import MOST_PIECES, Vocabulary
from headsmith.probes.windows import Window, WindowBatch
from headsmith.results.text import Mark, Passage, Passages, Piece

_KEPT = 3
_BEFORE, _AROUND = 8, 4  # tokens shown before the current one, and on each side of the attended
_NOTICEABLE = 0.01  # nats, or attention


class _Place(NamedTuple):
    size: float  # what it is ranked by
    window: Window
    query: int
    key: int
    weight: float
    nats: float | None


class PassageKeeper:
    def __init__(self) -> None:
        self._best: dict[str, list[_Place]] = {}

    def add(self, batch: WindowBatch, attended: np.ndarray, rise: np.ndarray | None) -> None:
        """`attended` is (key, weight) × window × position; `rise` is from removing the heads."""
        keys, weights = attended[0, :, :-1].astype(int), attended[1, :, :-1]
        tokens = batch.task.tokens
        after_match = np.take_along_axis(tokens, keys - 1, 1) == tokens[:, :-1]
        sizes = {"attends": weights * (after_match & batch.matched[:, :-1])}
        if rise is not None:
            sizes = {"helps": rise, "hurts": -rise}
        for name, values in sizes.items():
            kept = self._best.setdefault(name, [])
            values = np.where(batch.real[:, 1:] & (batch.positions[:-1] > 0), values, 0)
            for flat in np.argsort(-values, axis=None, kind="stable")[:_KEPT]:
                row, query = at = divmod(int(flat), values.shape[1])
                nats = None if rise is None else rise[at]
                if values[at] > _NOTICEABLE:
                    window = batch.windows[row]
                    kept.append(_Place(values[at], window, query, keys[at], weights[at], nats))
            kept[:] = sorted(kept, key=lambda place: -place.size)[:_KEPT]

    def result(self, vocabulary: Vocabulary) -> Passages:
        return Passages(
            **{name: [_passage(vocabulary, p) for p in kept] for name, kept in self._best.items()}
        )


def _passage(vocabulary: Vocabulary, place: _Place) -> Passage:
    _, window, query, key, weight, nats = place
    marks: list[tuple[int, Mark]] = [(query, "current"), (query + 1, "next"), (key, "attended")]
    stretches = [(key - _AROUND, min(key + _AROUND, query) + 1), (query - _BEFORE, query + 2)]
    found: dict[int, tuple[int, Piece]] = {}  # by its first token: where it stops, and the piece
    for first, last in stretches:
        # Read from further out, so that no character is cut at either end.
        start = max(len(vocabulary.lead), first - 2 * MOST_PIECES)
        for text, count in vocabulary.characters(
            window.tokens[start : last + MOST_PIECES].tolist()
        ):
            own = [mark for position, mark in marks if start <= position < start + count]
            if first < start + count and start < last and (text or own):
                shown = vocabulary.joint + (text or "…")  # a window can end within a character
                piece = Piece(text=shown, mark=own[0] if own else "", also=own[1:])
                found[start] = start + count, piece
            start += count
    pieces, reached = [], min(found)
    for start, (stop, piece) in sorted(found.items()):
        pieces += [Piece(text=" … ", mark="gap"), piece] if start > reached else [piece]
        reached = stop
    token = window.offset + query
    return Passage(document=window.document, token=token, nats=nats, weight=weight, pieces=pieces)
