"""Windows padded to one length. Padding comes last, so causal attention never sees it."""

from collections.abc import Sequence

import numpy as np

from headsmith.probes.matches import matches_in
from headsmith.probes.windows import Window

BUCKETS = 2 ** np.arange(13)


def bucketed(values: np.ndarray) -> np.ndarray:
    """… × bucket: whether a value is in 1, 2 to 3, 4 to 7 and so on. Zero is in none."""
    return (values[..., None] >= BUCKETS) & (values[..., None] < 2 * BUCKETS)


class Batch:
    def __init__(self, windows: Sequence[Window], blank: tuple[int, ...]) -> None:
        self.windows = windows
        self.lengths = np.array([len(window.tokens) for window in windows])
        padded = np.full((len(windows), max(2, self.lengths.max())), -1)
        for row, window in zip(padded, windows, strict=True):
            row[: len(window.tokens)] = window.tokens
        self.matches = [matches_in(row, (-1, *blank)) for row in padded]
        self.tokens = padded.clip(min=0)
        self.positions = np.arange(self.tokens.shape[1])
        self.real = self.positions < self.lengths[:, None]

    def stacked(self, name: str) -> np.ndarray:
        return np.stack([getattr(matches, name) for matches in self.matches])
