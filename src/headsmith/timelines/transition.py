"""When the circuit formed, from the checkpoints that are sound."""

from collections.abc import Sequence
from itertools import accumulate

from headsmith.results.timeline import PARTS, Crossing, Point

FORMED = 0.2  # a final value below this never formed, and has no crossing
_DIP = 0.1  # of the final induction score: a larger fall is not monotone


def crossing(steps: Sequence[int], values: Sequence[float]) -> Crossing | None:
    if values[-1] < FORMED:
        return None
    first = next(n for n, value in enumerate(values) if value > values[-1] / 2)
    return Crossing(after=steps[first - 1] if first else None, by=steps[first], half=values[-1] / 2)


class Story:
    def __init__(self, points: Sequence[Point], refined: bool) -> None:
        sound = [point for point in points if point.status == "ok"]
        steps, scores = [p.step for p in sound], [p.induction or 0 for p in sound]
        self.transition = crossing(steps, scores)
        self.parts = {
            part: crossing(steps, [p.likeness.get(part, 0) for p in sound]) for part in PARTS
        }
        formed = {part: found.by for part, found in self.parts.items() if found}
        self.formed_first = [part for part, step in formed.items() if step == min(formed.values())]
        dip = max(best - score for best, score in zip(accumulate(scores, max), scores, strict=True))
        self.monotone = dip <= _DIP * max(scores[-1], FORMED)
        self.summary = [self._when(scores[-1])]
        if sound[-1].likeness:
            self.summary.append(self._order(len(formed)))
        if not self.monotone:
            caution = ", so bisection may have missed an earlier crossing" * refined
            self.summary.append(
                f"The induction score is not monotone: it falls by {dip:.2f}{caution}."
            )
        for status, said in (
            ("missing", "Missing"),
            ("duplicate", "Left out, as copies of the final weights"),
        ):
            if names := [point.name for point in points if point.status == status]:
                self.summary.append(f"{said}: {', '.join(names)}.")

    def _when(self, final: float) -> str:
        if self.transition is None:
            return f"No induction head formed: the best score at the end is {final:.2f}."
        return (
            f"The best induction score passes half of its final {final:.2f} "
            f"{_span(self.transition)}."
        )

    def _order(self, formed: int) -> str:
        if not formed:
            return "None of the shift, match and copy formed."
        spans = "; ".join(
            f"{part} {_span(found) if found else 'never'}" for part, found in self.parts.items()
        )
        tie = ", too close to tell apart" * (len(self.formed_first) > 1)
        return f"First to form: the {' and the '.join(self.formed_first)}{tie} ({spans})."


def _span(found: Crossing) -> str:
    return (
        f"by step {found.by}, the first"
        if found.after is None
        else f"between steps {found.after} and {found.by}"
    )
