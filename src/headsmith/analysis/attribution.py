"""Gradients that guess each head's effect at once. They choose what to test, and no more."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.lab import Lab
from headsmith.heads import Head
from headsmith.models.model import to_numpy
from headsmith.models.running import Plan
from headsmith.progress import tracked

# One gradient at the intact model ranks heads badly, since the loss is flat where copying works.
_STOPS = (1 / 6, 1 / 2, 5 / 6)
_SEQUENCES = 3  # at each stop

Guess = Callable[[Head], float]


def guessed_effects(lab: Lab, spared: Collection[Head] = ()) -> np.ndarray:
    """layer × head: the rise in loss, from gradients on the way from intact to all removed."""
    model, probes = lab.model, lab.probes
    moves = torch.ones(model.layers, model.heads)
    for head in spared:
        moves[head] = 0
    tokens = probes.tokens.take(range(len(_STOPS) * _SEQUENCES), axis=0, mode="wrap")
    stops = torch.tensor(_STOPS).repeat_interleave(_SEQUENCES)
    total, size = torch.zeros_like(moves), min(_SEQUENCES, model.batch_size(probes.positions))
    for start in tracked(range(0, len(tokens), size), "Choosing heads to test"):
        rows = slice(start, start + size)
        removal = (stops[rows, None, None] * moves).requires_grad_()  # sequence × layer × head

        def fade(layer: int, z: Tensor, _: Tensor, removal: Tensor = removal) -> Tensor:
            return torch.lerp(z, lab.means.z[layer], removal[:, None, layer, :, None])

        with torch.enable_grad():
            edits = {layer: partial(fade, layer) for layer in range(model.layers)}
            loss, _ = model.judge(tokens[rows], probes.scored, Plan(edits))
            total += torch.autograd.grad(loss.mean(1).sum(), removal)[0].sum(0)
    return np.nan_to_num(to_numpy(total)) / len(tokens)
