"""The passages on which removing a head costs most, and gains most."""

from typing import Any

import numpy as np

from headsmith.models.vocabulary import Vocabulary
from headsmith.probes.windows import Window, WindowBatch
from headsmith.results.text import Passage, Passages, Piece

_KEPT = 3
_BEFORE, _AROUND = 8, 4  # tokens shown before the current one, and on each side of the attended
_NOTICEABLE = 0.01  # nats


class PassageKeeper:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.best: dict[int, list[Passage]] = {1: [], -1: []}

    def add(self, batch: WindowBatch, rise: np.ndarray, attended: np.ndarray) -> None:
        for sign, kept in self.best.items():
            signed = np.where(batch.real[:, 1:] & (batch.positions[:-1] > 0), sign * rise, 0)
            for flat in np.argsort(-signed, axis=None, kind="stable")[:_KEPT]:
                row, query = map(int, np.unravel_index(flat, signed.shape))
                worst = sign * kept[-1].nats if len(kept) == _KEPT else _NOTICEABLE
                if signed[row, query] > worst:
                    key, weight = attended[:, row, query]
                    kept.append(
                        self._passage(batch.windows[row], query, int(key), weight, rise[row, query])
                    )
                    kept.sort(key=lambda passage: -abs(passage.nats))
                    del kept[_KEPT:]

    def _passage(self, window: Window, query: int, key: int, weight: float, nats: float) -> Passage:
        near = (
            *range(query - _BEFORE, query + 2),
            *range(key - _AROUND, min(key + _AROUND, query) + 1),
        )
        shown = sorted({position for position in near if position >= 1})
        labels = self.vocabulary.labels(window.tokens[shown].tolist())
        marks: dict[int, Any] = {key: "attended", query: "current", query + 1: "next"}
        pieces = []
        for position, label in zip(shown, labels, strict=True):
            if position > shown[0] and position - 1 not in shown:
                pieces.append(Piece(text=" … ", mark="gap"))
            pieces.append(Piece(text=self.vocabulary.joint + label, mark=marks.get(position, "")))
        return Passage(
            document=window.document,
            token=window.offset + query,
            nats=nats,
            weight=weight,
            pieces=pieces,
        )

    def result(self) -> Passages:
        return Passages(helps=self.best[1], hurts=self.best[-1])
