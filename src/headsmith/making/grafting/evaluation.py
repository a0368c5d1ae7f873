"""Copy accuracy and prose loss of a model whose weights keep changing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from headsmith.analysis.engine import Outcome, judge
from headsmith.analysis.statistics import estimate, ratio, share
from headsmith.models.model import Model
from headsmith.models.running import Edit, Plan
from headsmith.probes.repeats import Probes
from headsmith.probes.task import Task, next_tokens
from headsmith.results.graft import Standing


@dataclass(frozen=True)
class Evaluation:
    probes: Probes
    prose: list[np.ndarray]
    # Kept whole, since a batch's size follows the memory that is free when it is cut.
    resumed: Sequence[tuple[Task, Plan]] = ()

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(window) - 1 for window in self.prose])

    def prose_tasks(self) -> Iterator[Task]:
        for window in self.prose:
            tokens, whole = window[None], np.ones((1, len(window)), dtype=bool)
            yield Task(tokens, whole, next_tokens(tokens, whole[:, 1:]))

    def _tasks(self, model: Model) -> Iterator[Task]:
        for rows in model.batches(self.probes.tokens):
            yield self.probes[rows].task()
        yield from self.prose_tasks()

    def from_layer(self, model: Model, layer: int) -> "Evaluation":
        """The same, quicker, for models that differ from this one only from `layer` on."""
        if layer == 0:
            return self
        shared = layer - 1  # a resumed run takes its first layer's attention from the recording
        resumed = [
            (task, Plan(resume=(model.record(task.tokens, layer).of_layers([shared]), shared)))
            for task in self._tasks(model)
        ]
        return replace(self, resumed=resumed)

    def outcomes(self, model: Model, edits: Mapping[int, Edit]) -> tuple[Outcome, np.ndarray]:
        """The copying of each probe, and the loss of each window of prose."""
        runs = self.resumed or [(task, Plan()) for task in self._tasks(model)]
        outcomes = [
            Outcome.of(task, judge(model, task, replace(plan, edits=edits))) for task, plan in runs
        ]
        batches = len(outcomes) - len(self.prose)
        return Outcome.joined(outcomes[:batches]), Outcome.joined(outcomes[batches:]).loss

    def measure(self, model: Model) -> Standing:
        copying, prose = self.outcomes(model, {})
        return Standing(
            copy_accuracy=share(copying.accuracy, copying.positions),
            copy_loss=estimate(copying.loss),
            prose_loss=ratio(prose * self.sizes, self.sizes),
        )
