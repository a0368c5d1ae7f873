"""Copy accuracy and prose loss of a model whose weights keep changing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from headsmith.analysis.statistics import estimate, ratio, share
from headsmith.models.checks import require_finite
from headsmith.models.model import Model, to_numpy
from headsmith.models.running import Plan
from headsmith.probes.repeats import Probes
from headsmith.results.graft import Standing

Batch = tuple[np.ndarray, slice, Plan]  # tokens, their scored positions, and how to run them


@dataclass(frozen=True)
class Exam:
    probes: Probes
    prose: list[np.ndarray]
    # Kept whole, since a batch's size follows the memory that is free when it is cut.
    resumed: Sequence[Batch] = ()

    def _batches(self, model: Model) -> Iterator[Batch]:
        """The probes, and then each window of prose."""
        for rows in model.batches(self.probes.tokens):
            yield self.probes.tokens[rows], self.probes.scored, Plan()
        for window in self.prose:
            yield window[None], slice(0, len(window) - 1), Plan()

    def from_layer(self, model: Model, layer: int) -> "Exam":
        """The same exam, quicker, for models that differ from this one only from `layer` on."""
        if layer == 0:
            return self
        shared = layer - 1  # a resumed run takes its first layer's attention from the recording
        resumed = [
            (tokens, scored, Plan(resume=(model.record(tokens, layer).of_layers([shared]), shared)))
            for tokens, scored, _ in self._batches(model)
        ]
        return replace(self, resumed=resumed)

    def sit(self, model: Model) -> Standing:
        losses: list[np.ndarray] = []
        wins: list[np.ndarray] = []
        for batch in self.resumed or self._batches(model):
            loss, won = model.judge(*batch)
            require_finite(model, loss)
            losses.extend(to_numpy(loss))
            wins.extend(to_numpy(won))
        count = len(self.probes)
        sums, sizes = np.array([(loss.sum(), loss.size) for loss in losses[count:]]).T
        return Standing(
            copy_accuracy=share(np.mean(wins[:count], 1), len(wins[0])),
            copy_loss=estimate(np.mean(losses[:count], 1)),
            prose_loss=ratio(sums, sizes),
        )
