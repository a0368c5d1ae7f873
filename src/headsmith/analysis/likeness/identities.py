"""The match and the copy: two token-by-token matrices that are identities in the toy.

Both stay factored as tokens × d_head until the last product. Inputs have their mean over tokens
taken off, which also removes every bias.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.experiment import Experiment
from headsmith.analysis.likeness.copying import Copier
from headsmith.heads import Head
from headsmith.models.paths import Paths, Scales
from headsmith.models.products import linear, product
from headsmith.results.circuit import Input
from headsmith.results.likeness import Diagonal

Inputs = dict[int, Tensor]  # by layer: token × width, standardised and centred


def summed(matrices: Iterable[Tensor]) -> Tensor:
    return reduce(torch.add, matrices)


def _leads(matrix: Tensor) -> Tensor:
    on = matrix.diagonal()
    return on - matrix.diagonal_scatter(torch.full_like(on, -torch.inf)).amax(1)


def wins(matrix: Tensor) -> np.ndarray:
    """For each row, whether its largest entry is on the diagonal."""
    return (_leads(matrix) > 0).cpu().numpy()


def diagonal(matrix: Tensor) -> Diagonal:
    on, leads = matrix.diagonal(), _leads(matrix)
    return Diagonal(
        share=float((leads > 0).float().mean()),
        strength=float(on.mean()),
        margin=float(leads.mean()),
        mass=float((on - matrix.logsumexp(1)).exp().mean()),
    )


def _mean_scales(experiment: Experiment, layers: Sequence[int]) -> tuple[Scales, Scales]:
    """By position, over every batch: of the norms on the way, and of those inside attention."""
    on_the_way: Scales = {}
    inside: Scales = {}
    for _, paths in experiment.paths():
        own = {
            (name, layer): scale
            for layer in layers
            for name, scale in paths.attention(layer).scales(paths.recording.stream[layer]).items()
        }
        for totals, scales in ((on_the_way, paths.scales), (inside, own)):
            for norm, scale in scales.items():
                totals[norm] = totals.get(norm, 0) + scale.sum(0) / len(experiment.probes)
    return on_the_way, inside


class Identities:
    """Of heads in these `layers`. Norms keep the mean scale that they had on the probes."""

    def __init__(self, experiment: Experiment, paths: Paths, layers: Sequence[int]) -> None:
        self.paths, self.distance = paths, round(experiment.probes.distances.mean())
        scales, self._attention_scales = _mean_scales(experiment, layers)
        self._where_scored = {
            n: scale[experiment.probes.scored].mean() for n, scale in scales.items()
        }
        # The start token's stream is often enormous.
        self._typical = {norm: scale[1:].mean() for norm, scale in scales.items()}
        axes = torch.eye(experiment.model.unembedding.weight.shape[1])
        self.unembedded = paths.logit_directions(axes, self._where_scored)
        self._kept: dict[object, Tensor] = {}  # what is the same for any tokens

    def raw_inputs(self, ids: np.ndarray, layers: Iterable[int]) -> Inputs:
        """Each token's embedding, in place of its mean stream."""
        embedded = self.paths.embed(self.paths.model.tensor(ids))
        inputs = {layer: self.paths.attention(layer).standardised(embedded) for layer in layers}
        return {layer: x - x.mean(0) for layer, x in inputs.items()}

    def _reader(self, kind: Input, head: Head) -> Tensor:
        """width × d_head, with every gain folded in, and a QK-norm's scale."""
        if (kind, head) in self._kept:
            return self._kept[kind, head]
        attention = self.paths.attention(head.layer)
        W, scale = (
            attention.folded(kind, head.number),
            self._attention_scales.get((kind, head.layer)),
        )
        W = W if scale is None else W * scale[:, attention.owner(kind, head.number)].mean()
        return self._kept.setdefault((kind, head), W)

    def _read(self, kind: Input, head: Head, inputs: Inputs) -> Tensor:
        return product(inputs[head.layer], self._reader(kind, head))

    def _written(self, head: Head, directions: Tensor) -> Tensor:
        """direction × d_head: what each direction reads of the head's z."""
        read = linear(directions, self.paths.attention(head.layer).W_O[head.number])
        gate = self._attention_scales.get(("gate", head.layer))
        return read if gate is None else read * gate[1:, head.number].mean(0)

    def match(
        self, source: Head, target: Head, inputs: Inputs, distance: int | None = None
    ) -> Tensor:
        """Rows are the current token, and columns the token before the key's position."""
        attention = self.paths.attention(target.layer)
        if (source, target) not in self._kept:
            key_reader = self._reader("key", target).T
            if attention.norm:
                key_reader = key_reader * self._attention_scales["input", target.layer][1:].mean()
            directions = self.paths.pull_back(key_reader, target.layer, source.layer, self._typical)
            self._kept[source, target] = self._written(source, directions)
        keys = linear(self._read("value", source, inputs), self._kept[source, target])
        apart = self.distance if distance is None else distance
        queries = attention.rotate("query", self._read("query", target, inputs), apart)
        return linear(queries, attention.rotate("key", keys, 0)) * attention.scale

    def output_to_logits(self, layer: int) -> Tensor:
        """Turns rows of the unembedding into directions in the output of a layer's heads."""
        layers, held = self.paths.model.layers, self._where_scored
        return self.paths.pull_back(self.unembedded, layers, layer, held)

    def copier(self, head: Head, inputs: Inputs) -> Copier:
        if head not in self._kept:
            self._kept[head] = self._written(head, self.output_to_logits(head.layer))
        return Copier(self._read("value", head, inputs), self._kept[head])
