"""Measurements on fresh probes, other than those on which the heads were picked."""

from collections.abc import Sequence

import numpy as np

from headsmith.analysis.ablation import effect_of
from headsmith.analysis.interventions import Change
from headsmith.analysis.lab import Lab, Outcome
from headsmith.analysis.search import rules
from headsmith.probes.repeats import Purpose, Recipe
from headsmith.results.ablation import Effect
from headsmith.results.base import ProbeRecord

_NOTHING = Outcome(np.empty(0), np.empty(0), 0)


class Trial:
    """An endless row of fresh sequences. Each change is measured on the first so many of them."""

    def __init__(self, search: Lab, recipe: Recipe, copies: bool) -> None:
        self.recipe, self.copies = recipe, copies
        self.lab = Lab(search.model, recipe.draw(Purpose.CONFIRM), search.means)
        self._labs = [self.lab]
        self._outcomes: dict[Change, Outcome] = {}

    def outcomes(self, changes: Sequence[Change], activity: str, count: int = 0) -> list[Outcome]:
        """On `count` sequences, or as many as the search had. Nothing is measured twice."""
        count, start = count or len(self.lab.probes), 0
        if (drawn := sum(len(lab.probes) for lab in self._labs)) < count:
            probes = self.recipe.draw(Purpose.CONFIRM, count - drawn, skip=drawn)
            self._labs.append(Lab(self.lab.model, probes, self.lab.means, record=False))
        for lab in self._labs:
            stop = min(count, start + len(lab.probes))
            done = {change: len(self._outcomes.get(change, _NOTHING).loss) for change in changes}
            for have in sorted({n for n in done.values() if n < stop}):
                behind = [change for change in done if done[change] == have]
                more = lab.outcomes(behind, activity, within=slice(have - start, stop - start))
                for change, outcome in zip(behind, more, strict=True):
                    self._outcomes[change] = Outcome.joined(
                        [self._outcomes.get(change, _NOTHING), outcome]
                    )
            start = stop
        return [self._outcomes[change][:count] for change in changes]

    def effects(self, changes: Sequence[Change], activity: str, count: int = 0) -> list[Effect]:
        outcomes = self.outcomes(changes, activity, count=count)
        rows = slice(count or len(self.lab.probes))
        intact = Outcome.joined([lab.intact for lab in self._labs])[rows]
        floor = Outcome.joined([lab.floor for lab in self._labs])[rows] if self.copies else None
        return [effect_of(outcome, intact, floor) for outcome in outcomes]

    def precise(
        self, sets: Sequence[Sequence[Change]], activity: str, start: int = 0
    ) -> list[list[Effect]]:
        """Give each set of changes more sequences until its last one's damage is precise."""
        count = start or len(self.lab.probes)
        found: dict[int, list[Effect]] = {}
        waiting = list(range(len(sets)))
        while waiting:
            self.outcomes([change for n in waiting for change in sets[n]], activity, count=count)
            found |= {n: self.effects(sets[n], activity, count) for n in waiting}
            waiting = [n for n in waiting if _vague(found[n][-1]) and count < rules.MOST_SEQUENCES]
            count += max(rules.FEW, count // 2)
        return list(found.values())

    def describe(self) -> ProbeRecord:
        drawn = sum(len(lab.probes) for lab in self._labs)
        return self.recipe.describe(self.recipe.draw(Purpose.CONFIRM, drawn))


def _vague(effect: Effect) -> bool:
    return effect.damage is not None and (effect.damage.half_width or 0) > rules.PRECISION
