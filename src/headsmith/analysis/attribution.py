"""Gradients that guess each head's effect at once. They choose what to test, and no more."""

from collections.abc import Collection
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.experiment import Experiment
from headsmith.heads import Head
from headsmith.models.model import to_numpy
from headsmith.models.running import Plan
from headsmith.progress import tracked

# One gradient at the intact model ranks heads badly, since the loss is flat where copying works.
_STOPS = (1 / 6, 1 / 2, 5 / 6)
_SEQUENCES = 3  # at each stop


class Guesses:
    """In damage. The gradients are taken on first use: a small model may never need them."""

    def __init__(self, experiment: Experiment, spared: Collection[Head]) -> None:
        self.experiment, self.spared = experiment, spared

    @cached_property
    def _values(self) -> np.ndarray:
        gap = (self.experiment.floor.loss - self.experiment.intact.loss).mean()
        return guessed_effects(self.experiment, self.spared) / gap

    def __call__(self, head: Head) -> float:
        return float(self._values[head])

    def if_made(self, head: Head) -> float | None:
        return self(head) if "_values" in vars(self) else None


def guessed_effects(experiment: Experiment, spared: Collection[Head] = ()) -> np.ndarray:
    """layer × head: the rise in loss, from gradients on the way from intact to all removed."""
    model, probes = experiment.model, experiment.probes
    moves = torch.ones(model.layers, model.heads)
    for head in spared:
        moves[head] = 0
    chosen = np.arange(len(_STOPS) * _SEQUENCES) % len(probes)
    stops = torch.tensor(_STOPS).repeat_interleave(_SEQUENCES)
    total, size = torch.zeros_like(moves), min(_SEQUENCES, model.batch_size(probes.positions))
    for start in tracked(range(0, len(chosen), size), "Choosing heads to test"):
        rows = slice(start, start + size)
        removal = (stops[rows, None, None] * moves).requires_grad_()  # sequence × layer × head

        def fade(layer: int, z: Tensor, _: Tensor, removal: Tensor = removal) -> Tensor:
            return torch.lerp(z, experiment.means.z[layer], removal[:, None, layer, :, None])

        with torch.enable_grad():
            edits = {layer: partial(fade, layer) for layer in model.attending}
            task = probes[chosen[rows]].task()
            states = model.final_state(task.tokens, task.scored, Plan(edits))
            loss, _ = model.unembedding.judge(states, model.tensor(task.answers.token))
            total += torch.autograd.grad(loss.mean() * len(removal), removal)[0].sum(0)
    return np.nan_to_num(to_numpy(total)) / len(chosen)
