"""Measurements on fresh probes, other than those on which the heads were picked."""

from collections import defaultdict
from collections.abc import Sequence

from headsmith.analysis.effects import effect_of
from headsmith.analysis.engine import Outcome
from headsmith.analysis.experiment import Experiment, run_experiment
from headsmith.analysis.search import rules
from headsmith.models.intervention import Intervention
from headsmith.probes.repeats import Purpose, Recipe
from headsmith.results.ablation import Effect
from headsmith.results.base import ProbeRecord


class FreshProbes:
    """An endless row of fresh sequences. Each change is measured on the first so many of them."""

    def __init__(self, search: Experiment, recipe: Recipe, copies: bool) -> None:
        self.recipe, self.copies = recipe, copies
        self.experiment = run_experiment(search.model, recipe.draw(Purpose.CONFIRM), search.means)
        self._experiments = [self.experiment]
        self._outcomes: dict[Intervention, Outcome] = defaultdict(lambda: search.intact[:0])

    def outcomes(
        self, changes: Sequence[Intervention], activity: str, count: int = 0
    ) -> list[Outcome]:
        """On `count` sequences, or as many as the search had. Nothing is measured twice."""
        count, start = count or len(self.experiment.probes), 0
        if (drawn := sum(len(experiment.probes) for experiment in self._experiments)) < count:
            probes = self.recipe.draw(Purpose.CONFIRM, count - drawn, skip=drawn)
            self._experiments.append(
                run_experiment(self.experiment.model, probes, self.experiment.means, record=False)
            )
        for experiment in self._experiments:
            stop = min(count, start + len(experiment.probes))
            done = {change: len(self._outcomes[change].loss) for change in changes}
            for have in sorted({n for n in done.values() if n < stop}):
                behind = [change for change in done if done[change] == have]
                more = experiment.outcomes(
                    behind, activity, within=slice(have - start, stop - start)
                )
                for change, outcome in zip(behind, more, strict=True):
                    self._outcomes[change] = Outcome.joined([self._outcomes[change], outcome])
            start = stop
        return [self._outcomes[change][:count] for change in changes]

    def effects(
        self, changes: Sequence[Intervention], activity: str, count: int = 0
    ) -> list[Effect]:
        outcomes = self.outcomes(changes, activity, count=count)
        rows = slice(count or len(self.experiment.probes))
        intact = Outcome.joined([experiment.intact for experiment in self._experiments])[rows]
        floor = (
            Outcome.joined([experiment.floor for experiment in self._experiments])[rows]
            if self.copies
            else None
        )
        return [effect_of(outcome, intact, floor) for outcome in outcomes]

    def precise(
        self, sets: Sequence[Sequence[Intervention]], activity: str, start: int = 0
    ) -> list[list[Effect]]:
        """Give each set of changes more sequences until its last one's damage is precise."""
        count = start or len(self.experiment.probes)
        found: dict[int, list[Effect]] = {}
        waiting = list(range(len(sets)))
        while waiting:
            self.outcomes([change for n in waiting for change in sets[n]], activity, count=count)
            found |= {n: self.effects(sets[n], activity, count) for n in waiting}
            waiting = [n for n in waiting if _vague(found[n][-1]) and count < rules.MOST_SEQUENCES]
            count += max(rules.FEW, count // 2)
        return list(found.values())

    def describe(self) -> ProbeRecord:
        drawn = sum(len(experiment.probes) for experiment in self._experiments)
        return self.recipe.describe(self.recipe.draw(Purpose.CONFIRM, drawn))


def _vague(effect: Effect) -> bool:
    return effect.damage is not None and (effect.damage.half_width or 0) > rules.PRECISION
