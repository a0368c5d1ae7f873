"""Copy accuracy and prose loss of a model whose weights keep changing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from headsmith.analysis.engine import Outcome, judge_all
from headsmith.analysis.statistics import estimate, ratio, share
from headsmith.models.model import Model
from headsmith.models.running import Edit, Plan
from headsmith.probes.prefixes import Prefixes
from headsmith.probes.repeats import Probes
from headsmith.probes.task import Task, next_tokens, padded
from headsmith.results.base import Estimate
from headsmith.results.graft import Standing

_PROSE = "prose"


@dataclass(frozen=True)
class Scores:
    copying: dict[str, Outcome]  # by test; the first is the main one
    prose: np.ndarray  # each window's loss
    sizes: np.ndarray

    def rise_over(self, other: "Scores") -> Estimate:
        return ratio((self.prose - other.prose) * self.sizes, self.sizes)

    @property
    def standing(self) -> Standing:
        copying = next(iter(self.copying.values()))
        return Standing(
            copy_accuracy=share(copying.accuracy, copying.positions),
            copy_loss=estimate(copying.loss),
            prose_loss=ratio(self.prose * self.sizes, self.sizes),
        )


@dataclass(frozen=True)
class Evaluation:
    probes: Probes
    pool: np.ndarray  # the ids that they were drawn from
    prose: list[np.ndarray]
    others: Mapping[str, Probes | Prefixes]  # further tests of copying
    # Kept whole, since a batch's size follows the memory that is free when it is cut.
    resumed: Sequence[tuple[str, Task, Plan]] = ()

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(window) - 1 for window in self.prose])

    def prose_tasks(self, model: Model) -> Iterator[Task]:
        windows = padded(self.prose)
        for rows in model.batches(windows):
            tokens, real = windows[rows].clip(min=0), windows[rows] >= 0
            yield Task(tokens, real, next_tokens(tokens, real[:, 1:]))

    def _runs(self, model: Model) -> Iterator[tuple[str, Task, Plan]]:
        for name, test in {"unseen": self.probes, **self.others}.items():
            yield from ((name, test[rows].task(), Plan()) for rows in model.batches(test.tokens))
        yield from ((_PROSE, task, Plan()) for task in self.prose_tasks(model))

    def resuming_at(self, model: Model, layer: int) -> "Evaluation":
        """The same, quicker, for runs that are like this model's up to that layer's z."""
        resumed = [
            (name, task, Plan(resume=(record.of_layers([layer]), layer)))
            for name, task, _ in (self._runs(model) if layer >= 0 else ())
            for record in [model.record(task.tokens, layer + 1)]
        ]
        return replace(self, resumed=resumed)

    def scores(self, model: Model, edits: Mapping[int, Edit] | None = None) -> Scores:
        runs, parts = self.resumed or list(self._runs(model)), dict[str, list[Outcome]]()
        plans = ((task, replace(plan, edits=edits or {})) for _, task, plan in runs)
        for (name, task, _), judged in zip(runs, judge_all(model, plans), strict=True):
            parts.setdefault(name, []).append(Outcome.of(task, judged))
        outcomes = {name: Outcome.joined(found) for name, found in parts.items()}
        prose = outcomes.pop(_PROSE).loss
        return Scores(outcomes, prose, self.sizes)
