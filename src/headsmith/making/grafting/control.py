"""A graft against the simplest rival: the trained heads, turned up or down to the same cost."""

from collections.abc import Sequence

import numpy as np

from headsmith.analysis.engine import means_over
from headsmith.analysis.statistics import estimate, least_half_width, share, widened
from headsmith.heads import Head
from headsmith.making.grafting.evaluation import Scores
from headsmith.making.grafting.material import Material
from headsmith.models.intervention import without
from headsmith.models.model import Model
from headsmith.progress import tracked
from headsmith.results.base import Estimate
from headsmith.results.graft import Trade, VolumeControl

_TRAINED_SCALES = (1.0, 0.7, 1.3, 1.7, 2.2, 3.0, 4.5, 7.0)
_GRAFTED_SCALES = (1.0, 0.6, 1.4)

Curve = dict[float, Scores]  # by the factor on the heads' departure from their mean


def curve_of(
    model: Model, heads: Sequence[Head], material: Material, rival: Scores | None = None
) -> Curve:
    """A graft's, or with its scores as `rival`, the trained heads' until they clearly cost more."""
    means = means_over(model, material.tuning.prose_tasks(model)).z
    report, curve = material.report.resuming_at(model, min(heads).layer), Curve()
    scales, whose = (_TRAINED_SCALES, "trained") if rival else (_GRAFTED_SCALES, "grafted")
    for scale in tracked(scales, f"Turning the {whose} heads up and down"):
        curve[scale] = report.scores(model, without(heads, scale).edits(means))
        if rival and scale > 1 and (curve[scale].rise_over(rival).low or 0) > 0:
            break
    return dict(sorted(curve.items()))


def against_control(trained: Curve, grafted: Curve) -> VolumeControl:
    original, graft, rivals = trained[1], grafted[1], list(trained.values())

    def trade(one: Scores) -> Trade:
        accuracy = {name: share(o.accuracy, o.positions) for name, o in one.copying.items()}
        return Trade(accuracy=accuracy, prose_rise=one.rise_over(original))

    costs = np.array([rival.rise_over(original).value for rival in rivals])
    cost = graft.rise_over(original).value
    doubt = graft.rise_over(rivals[int(np.abs(costs - cost).argmin())]).half_width or 0

    def lead(name: str) -> Estimate:
        own = graft.copying[name]
        accuracies = np.array([rival.copying[name].accuracy for rival in rivals])
        gap, *others = (
            own.accuracy - best_within(accuracies, costs, cost + off) for off in (0, -doubt, doubt)
        )
        paired = estimate(gap, least_half_width(len(gap) * own.positions))
        return widened(paired, np.mean(others, axis=1))

    return VolumeControl(
        scales=list(trained),
        trained=list(map(trade, rivals)),
        grafted=trade(graft),
        grafted_scales=list(grafted),
        grafted_curve=list(map(trade, grafted.values())),
        lead={name: lead(name) for name in graft.copying},
    )


def best_within(accuracies: np.ndarray, costs: np.ndarray, limit: float) -> np.ndarray:
    """Each sequence's accuracy at the curve's best point that costs no more than the limit.

    The curve is straight between its points. If all of them cost more, it is the cheapest.
    """
    limit = max(limit, costs.min())
    reached = list(accuracies[costs <= limit])
    for n in np.flatnonzero(np.diff(costs <= limit)):
        along = (limit - costs[n]) / (costs[n + 1] - costs[n])
        reached.append(accuracies[n] + along * (accuracies[n + 1] - accuracies[n]))
    return max(reached, key=lambda accuracy: accuracy.mean())
