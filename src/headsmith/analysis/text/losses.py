"""Loss on text: split by whether a match predicts the token, and by position."""

import numpy as np

from headsmith.analysis.statistics import Tally
from headsmith.probes.windows import BUCKETS, WindowBatch, bucketed
from headsmith.results.text import TextLoss

_OVERALL, _PREDICTED, _REST = range(3)
_EARLY, _LATE, _AROUND = 50, 500, 10  # Olsson et al.'s two positions, and as many on each side
_SHORTEST = 128  # in less, "early" is the first few tokens, which cost more in any text


class Ranges:
    """Positions are those of the token predicted."""

    def __init__(self, longest: int) -> None:
        if longest > _LATE:
            around = min(_AROUND, longest - 1 - _LATE)
            self.early = (_EARLY - around, _EARLY + around)
            self.late = (_LATE - around, _LATE + around)
        else:
            self.early = (max(1, longest // 16), max(1, longest // 8 - 1))
            self.late = (3 * longest // 4, longest - 1)
        self.comparable = longest >= _SHORTEST
        self.buckets: list[int] = BUCKETS[longest > BUCKETS].tolist()


class Losses:
    """Of a loss, or of a rise in loss."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.parts, self.learning = ranges, Tally(), Tally()

    def add(self, batch: WindowBatch, loss: np.ndarray) -> None:
        """`loss` is window × position, for the token after each position."""
        real, predicted = batch.real[:, 1:], batch.predicted
        positions = batch.positions[1:]
        kinds = np.stack([real, real & predicted, real & ~predicted], -1)
        masks = np.concatenate([kinds, real[..., None] & bucketed(positions)], -1)
        self.parts.add((loss[..., None] * masks).sum(1), masks.sum(1))
        early, late = (
            real & (low <= positions) & (positions <= high)
            for low, high in (self.ranges.early, self.ranges.late)
        )
        # Only windows that reach the late range count, so both ranges come from the same texts.
        at_start = (loss * early).sum(1) / early.sum(1).clip(min=1)
        self.learning.add(((loss - at_start[:, None]) * late).sum(1), late.sum(1))

    def result(self) -> TextLoss:
        overall = self.parts.estimate(_OVERALL)
        assert overall is not None
        return TextLoss(
            overall=overall,
            predicted=self.parts.estimate(_PREDICTED),
            rest=self.parts.estimate(_REST),
            by_position=self.parts.means[_REST + 1 :][: len(self.ranges.buckets)].tolist(),
            late_minus_early=self.learning.estimate() if self.ranges.comparable else None,
        )
