"""Choose a graft's few numbers: the best copying that keeps prose within a limit."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from headsmith.progress import announce
from headsmith.results.graft import HeadSetting, Standing

_REFINEMENTS, _SHORT_OF_LIMIT = 3, 0.95

Tried = tuple[HeadSetting, Standing]


def tune(
    lines: Sequence[Sequence[HeadSetting]], measure: Callable[[HeadSetting], Standing], limit: float
) -> tuple[list[Tried], int]:
    """Every trial, and the place of the best. Each line runs from cautious to bold.

    A line is left once it passes the limit, and the point between where it would just meet the
    limit is tried too. So the choice moves smoothly with the data, and not in the grid's steps.
    """
    trials: list[Tried] = []
    brackets: list[tuple[Tried, Tried]] = []

    def excess(setting: HeadSetting) -> float:
        trials.append((setting, measure(setting)))
        return trials[-1][1].prose_loss.value - limit

    for done, line in enumerate(lines):
        announce("Tuning", done, len(lines))
        for before, now in pairwise(map(excess, line)):
            if before <= 0 < now:
                brackets.append((trials[-2], trials[-1]))
            if now > max(0, before):  # too much caution can cost prose too
                break
    if brackets:
        within, beyond = max(brackets, key=lambda pair: _crossing(pair[0], pair[1], limit)[0])
        for _ in range(_REFINEMENTS):
            if excess(_crossing(within, beyond, limit)[1]) <= 0:
                break
            beyond = trials[-1]

    def merit(n: int) -> tuple[float, ...]:
        standing = trials[n][1]
        over = max(0.0, standing.prose_loss.value - limit)
        return -over, standing.copy_accuracy.value, -standing.copy_loss.value

    return trials, max(range(len(trials)), key=merit)


def _crossing(within: Tried, beyond: Tried, limit: float) -> tuple[float, HeadSetting]:
    """Its accuracy and setting, on a straight line between the two."""
    (first, a), (second, b) = within, beyond
    along = np.interp(limit, (a.prose_loss.value, b.prose_loss.value), (0, _SHORT_OF_LIMIT))
    between = {
        name: round(float(value + along * (getattr(second, name) - value)), 3)
        for name, value in first
        if value != getattr(second, name)
    }
    accuracy = a.copy_accuracy.value + along * (b.copy_accuracy.value - a.copy_accuracy.value)
    return float(accuracy), first.model_copy(update=between)
