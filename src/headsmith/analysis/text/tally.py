"""Running means with intervals over windows, in memory that does not grow."""

from typing import Any

import numpy as np

from headsmith.analysis.statistics import least_half_width, t_quantile
from headsmith.results.base import Estimate


class Tally:
    """Means over tokens, for an array of measures. Each window adds its sums and its counts."""

    def __init__(self, shares: bool = False) -> None:
        self.shares = shares  # each token adds from 0 to 1
        self._moments: Any = 0.0

    def add(self, sums: np.ndarray, counts: np.ndarray) -> None:
        """Both have windows along their first axis."""
        counts = np.broadcast_to(counts, sums.shape)
        terms = (counts > 0, sums, counts, sums**2, sums * counts, counts**2)
        self._moments = self._moments + np.stack([term.sum(0) for term in terms])

    @property
    def counts(self) -> np.ndarray:
        return self._moments[2]

    @property
    def means(self) -> np.ndarray:
        return self._moments[1] / np.where(self.counts > 0, self.counts, 1)

    def estimate(self, *index: int) -> Estimate | None:
        """The interval is that of a ratio of two means, as in `statistics.ratio`."""
        n, total, count, squares, products, count_squares = self._moments[(slice(None), *index)]
        if not n:
            return None
        mean, windows = total / count, int(n)
        if windows < 2:
            return Estimate(value=mean, sequences=windows)
        spread = max(0.0, squares - 2 * mean * products + mean**2 * count_squares)
        half = t_quantile(windows - 1) * np.sqrt(spread * n / (n - 1)) / count
        half = max(half, least_half_width(count)) if self.shares else half
        return Estimate(value=mean, low=mean - half, high=mean + half, sequences=windows)
