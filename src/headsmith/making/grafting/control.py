"""A graft against the simplest rival: the trained heads, turned up or down to the same cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from headsmith.analysis.engine import Outcome, judge, means_over
from headsmith.analysis.statistics import estimate, least_half_width, ratio, share, widened
from headsmith.heads import Head
from headsmith.making.grafting.material import Material
from headsmith.models.intervention import without
from headsmith.models.model import Model
from headsmith.models.running import Edit, Plan
from headsmith.probes.prefixes import Prefixes, draw_prefixes
from headsmith.probes.repeats import Probes, Purpose, Recipe
from headsmith.progress import tracked
from headsmith.results.base import Estimate
from headsmith.results.graft import Control, Trade

_SCALES = (0.7, 1.3, 1.7, 2.2, 3.0, 4.5, 7.0)
_SEQUENCES = 16


@dataclass(frozen=True)
class _Run:
    copying: dict[str, Outcome]
    prose: np.ndarray  # each window's loss


def against_control(
    source: Model, grafted: Model, heads: Sequence[Head], material: Material, recipe: Recipe
) -> Control:
    report, tests = material.report, _tests(source, material, recipe)

    def run(model: Model, edits: Mapping[int, Edit]) -> _Run:
        unseen, prose = report.outcomes(model, edits)
        others = {name: _copying(model, test, edits) for name, test in tests.items()}
        return _Run({"unseen": unseen} | others, prose)

    def rise(one: _Run, over: _Run) -> Estimate:
        return ratio((one.prose - over.prose) * report.sizes, report.sizes)

    def trade(one: _Run) -> Trade:
        accuracy = {name: share(o.accuracy, o.positions) for name, o in one.copying.items()}
        return Trade(accuracy=accuracy, prose_rise=rise(one, original))

    means = means_over(source, material.tuning.prose_tasks()).z
    original, graft = run(source, {}), run(grafted, {})
    runs = {1.0: original}
    for scale in tracked(_SCALES, "Turning the trained heads up and down"):
        runs[scale] = run(source, without(heads, scale).edits(means))
        if scale > 1 and (rise(runs[scale], graft).low or 0) > 0:
            break
    scales = sorted(runs)
    costs = np.array([rise(runs[scale], original).value for scale in scales])
    cost = rise(graft, original).value
    doubt = rise(graft, runs[scales[int(np.abs(costs - cost).argmin())]]).half_width or 0

    def lead(name: str) -> Estimate:
        own = graft.copying[name]
        rivals = np.array([runs[scale].copying[name].accuracy for scale in scales])
        gap, *others = (
            own.accuracy - best_within(rivals, costs, cost + off) for off in (0, -doubt, doubt)
        )
        paired = estimate(gap, least_half_width(len(gap) * own.positions))
        return widened(paired, np.mean(others, axis=1))

    return Control(
        scales=scales,
        trained=[trade(runs[scale]) for scale in scales],
        grafted=trade(graft),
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


def _tests(model: Model, material: Material, recipe: Recipe) -> dict[str, Probes | Prefixes]:
    others = recipe.on_other_tokens(model.vocabulary)
    recipes = {"usual": recipe} | {one.pool.name: one for one in others if one.pool.name == "rare"}
    tests: dict[str, Probes | Prefixes] = {
        name: one.draw(Purpose.CONFIRM, _SEQUENCES) for name, one in recipes.items()
    }
    if prefixes := draw_prefixes(replace(material.recipe, sequences=_SEQUENCES)):
        tests["one_token"] = prefixes
    return tests


def _copying(model: Model, test: Probes | Prefixes, edits: Mapping[int, Edit]) -> Outcome:
    tasks = (test[rows].task() for rows in model.batches(test.tokens))
    outcome = Outcome.joined([Outcome.of(task, judge(model, task, Plan(edits))) for task in tasks])
    return outcome[:: len(test.lengths)] if isinstance(test, Prefixes) else outcome
