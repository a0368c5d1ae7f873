"""Means over sequences with 95% intervals."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from headsmith.results.base import Estimate


def t_quantile(freedom: int, tests: int = 1) -> float:
    """Student's t that any of so many two-sided tests passes 1 time in 20 (Bonferroni).

    Closed forms, then Fisher's expansion, which for one test is good to 0.2% from 3 on.
    """
    tail = 0.025 / tests
    if freedom == 1:
        return math.tan((0.5 - tail) * math.pi)
    if freedom == 2:
        return (1 - 2 * tail) / math.sqrt(2 * tail * (1 - tail))
    z = NormalDist().inv_cdf(1 - tail)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / freedom ** (power + 1) for power, term in enumerate(terms))


def least_half_width(positions: float) -> float:
    """Of a share. What never happened in n positions may happen 3 times in n: the rule of three.

    Near 0 or 1 a few sequences are all alike, and their spread alone would claim certainty.
    """
    return 3 / positions


def share(values: np.ndarray, positions: int) -> Estimate:
    """The `estimate` of an accuracy or of attention, averaged over `positions` in each sequence."""
    return estimate(values, least_half_width(len(values) * positions))


def estimate(values: np.ndarray, least: float = 0) -> Estimate:
    return estimates(values[None], least)[0]


def estimates(rows: np.ndarray, least: float = 0) -> list[Estimate]:
    """For each row, over its sequences. No half-width is under `least`."""
    count, means = rows.shape[1], rows.mean(1).tolist()
    if count < 2:
        return [Estimate(value=mean, sequences=count) for mean in means]
    halves = (t_quantile(count - 1) * rows.std(1, ddof=1) / math.sqrt(count)).clip(min=least)
    return [
        Estimate(value=mean, low=mean - half, high=mean + half, sequences=count)
        for mean, half in zip(means, halves.tolist(), strict=True)
    ]


def ratio(top: np.ndarray, bottom: np.ndarray) -> Estimate:
    """The ratio of two means over the same sequences, with its interval by the delta method."""
    return ratios(top[None], bottom)[0]


def ratios(tops: np.ndarray, bottom: np.ndarray) -> list[Estimate]:
    values = tops.mean(1, keepdims=True) / bottom.mean()
    return estimates(values + (tops - values * bottom) / bottom.mean())


def widened(found: Estimate, alternatives: np.ndarray) -> Estimate:
    """To take in the values that other choices would have given."""
    half = (found.half_width or 0) + float(np.abs(alternatives - found.value).max())
    return found.model_copy(update={"low": found.value - half, "high": found.value + half})


def clearly_positive(values: np.ndarray) -> bool:
    return (estimate(values).low or 0) > 0


class Tally:
    """Running means over tokens, in memory that does not grow. Each window adds sums and counts."""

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
        """The interval is that of a ratio of two means, as in `ratio`."""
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
