"""When the circuit formed, from the checkpoints that are sound."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from statistics import median

from headsmith.results.timeline import PARTS, Crossing, Point

_FORMED = 0.2  # a score that never reaches this, and twice chance, has not formed
_DIP = 0.1  # of the final induction score: a larger fall is not monotone


def formed_from(chance: float) -> float:
    return max(_FORMED, 2 * chance)


def crossing(steps: Sequence[int], values: Sequence[float], level: float) -> Crossing:
    first = next(n for n, value in enumerate(values) if value > level / 2)
    return Crossing(after=steps[first - 1] if first else None, by=steps[first], half=level / 2)


@dataclass(frozen=True)
class Course:
    """The fields of a timeline that say how it went."""

    transition: Crossing | None
    parts: dict[str, Crossing | None]
    monotone: bool | None
    summary: list[str]


def course_of(points: Sequence[Point], chance: float, not_opened: int) -> Course:
    sound = [point for point in points if point.status == "ok"]
    steps, scores = [p.step for p in sound], [p.induction or 0 for p in sound]
    peak, final, least = max(scores), scores[-1], formed_from(chance)
    held, transition = final >= max(least, peak / 2), None
    if held:
        transition = crossing(steps, scores, final)
        said = f"The best induction score passes half of its final {final:.2f} {_span(transition)}."
    elif peak >= least:
        transition = crossing(steps, scores, peak)
        said = (
            f"An induction head formed and did not last: the best score passes half of its peak "
            f"{_span(transition)}, reaches {peak:.2f} at step {steps[scores.index(peak)]}, and "
            f"ends at {final:.2f}."
        )
    else:
        said = (
            f"No induction head formed in the {len(sound)} checkpoints measured: the best score "
            f"is at most {peak:.2f}."
        )
    summary = [said]
    dip = max(best - score for best, score in zip(accumulate(scores, max), scores, strict=True))
    fell = dip > _DIP * max(final, least)
    if fell and held:
        summary.append(f"The induction score is not monotone: it falls by {dip:.2f}.")
    if not_opened:
        summary.append(
            f"Bisection left {not_opened} checkpoints unopened, so it cannot rule out an earlier "
            "crossing, or a fall, among them."
        )
    for status, label in (("missing", "Missing"), ("duplicate", "Left out, as copies of others")):
        if names := [point.name for point in points if point.status == status]:
            summary.append(f"{label}: {', '.join(names)}.")
    likeness = {part: [p.likeness.get(part, 0) for p in sound] for part in PARTS}
    parts = {
        part: crossing(steps, values, values[-1]) if held and values[-1] >= _FORMED else None
        for part, values in likeness.items()
    }
    return Course(transition, parts, None if not_opened and not fell else not fell, summary)


def _span(found: Crossing) -> str:
    if found.after is None:
        return f"by step {found.by}, the first"
    return f"between steps {found.after} and {found.by}"


def mark_repeats(points: Sequence[Point]) -> None:
    """Weights may stand still from one checkpoint to the next, but they never come back.

    Where they seem to, they are kept at the place whose neighbours have the most similar loss.
    """
    sound = [point for point in points if point.status == "ok"]
    stretches = [list(same) for _, same in groupby(sound, key=lambda point: point.fingerprint)]
    places = defaultdict(list)
    for place, stretch in enumerate(stretches):
        places[stretch[0].fingerprint].append(place)

    def misfit(place: int) -> float:
        if place == len(stretches) - 1:
            return -1  # the heads that are followed were taken from it
        near = [stretches[n][0].loss or 0 for n in (place - 1, place + 1) if n >= 0]
        return abs((stretches[place][0].loss or 0) - median(near))

    for same in places.values():
        original = stretches[kept := min(same, key=misfit)][0]
        for place in same:
            for point in (point for point in stretches[place] if point is not original):
                point.note = f"Its weights are those of {original.name}."
                point.status = "ok" if place == kept else "duplicate"
