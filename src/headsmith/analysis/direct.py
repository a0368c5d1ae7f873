"""What heads add to the right logit directly, with no later head or MLP in between."""

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.experiment import Experiment
from headsmith.models.model import to_numpy
from headsmith.models.paths import Paths
from headsmith.models.products import linear


class Readout:
    """Reads a change in z as a change in the right logit, less the mean logit.

    The final norm keeps the scale that it had, as is usual in direct logit attribution.
    """

    def __init__(self, paths: Paths, targets: np.ndarray, positions: slice) -> None:
        model = paths.model
        self.paths, self.positions = paths, positions
        weight = model.unembedding.weight
        rows = weight[targets].float() - model.unembedding.mean_row
        self.held = {norm: scale[:, positions] for norm, scale in paths.scales.items()}
        self.directions = paths.logit_directions(rows.to(model.device), self.held)

    def of_layer(self, layer: int) -> Tensor:
        """sequence × position × head × d_head"""
        paths = self.paths
        directions = paths.pull_back(self.directions, paths.model.layers, layer, self.held)
        W_O = paths.attention(layer).W_O
        return linear(directions, W_O.flatten(0, 1)).unflatten(-1, W_O.shape[:2])

    def effects(self, layer: int, mean: Tensor) -> Tensor:
        """sequence × position × head: the logit lost when a head outputs its mean."""
        z = self.paths.recording.z[layer][:, self.positions]
        return ((z - mean) * self.of_layer(layer)).sum(-1)


def direct_effects(experiment: Experiment) -> np.ndarray:
    """sequence × attending layer × head"""
    parts = []
    for probes, paths in experiment.paths():
        readout = Readout(paths, probes.targets, probes.scored)
        layers = [
            readout.effects(layer, mean).mean(1) for layer, mean in experiment.means.z.items()
        ]
        parts.append(to_numpy(torch.stack(layers, 1)))
    return np.concatenate(parts)
