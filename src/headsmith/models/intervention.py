"""What happens to which heads: as edits in a forward pass, or written into the weights."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from headsmith.heads import Head
from headsmith.models.paths import Paths
from headsmith.models.running import Edit

# By layer, what a removed head outputs: head × d_head, or that for each sequence and position.
# With none, it outputs zero.
Baseline = Mapping[int, Tensor] | None


@dataclass(frozen=True)
class Intervention:
    # Each head's departure from its baseline is multiplied by a factor: 0 removes it.
    scales: frozenset[tuple[Head, float]] = frozenset()
    hand_built: frozenset[tuple[Head, str]] = frozenset()  # heads given a role's ideal pattern

    def first_difference(self, other: "Intervention") -> int:
        """The first layer in which a run with this one departs from a run with the other."""
        differing = [*self.scales ^ other.scales, *self.hand_built ^ other.hand_built]
        return min((head.layer for head, _ in differing), default=0)

    def place(self) -> list[tuple[int, int, str]]:
        """A key that sorts it next to those whose runs begin in the same way."""
        steps = sorted((head, str(how)) for head, how in (*self.scales, *self.hand_built))
        return [(-head.layer, head.number, how) for head, how in steps]

    def by_layer(self) -> dict[int, dict[int, float]]:
        factors: dict[int, dict[int, float]] = {}
        for head, factor in sorted(self.scales):
            factors.setdefault(head.layer, {})[head.number] = factor
        return factors

    def edits(self, baseline: Baseline) -> dict[int, Edit]:
        def scale(layer: int, factors: dict[int, float], z: Tensor, _: Tensor) -> Tensor:
            numbers, z = list(factors), z.clone()
            rest = z.new_zeros(()) if baseline is None else baseline[layer][..., numbers, :]
            rest = rest[:, : z.shape[1]] if rest.ndim == z.ndim else rest
            weights = z.new_tensor(list(factors.values()))[:, None]
            z[:, :, numbers] = torch.lerp(rest, z[:, :, numbers], weights)
            return z

        return {layer: partial(scale, layer, own) for layer, own in self.by_layer().items()}

    def pattern_edits(self, paths: Paths, key_of: Callable[[str], np.ndarray]) -> dict[int, Edit]:
        """Each hand-built head takes its own value from the key that its role expects."""

        def attend(layer: int, z: Tensor, stream: Tensor) -> Tensor:
            attention, z = paths.attention(layer), z.clone()
            normed = attention.normed(stream)
            for head, role in self.hand_built:
                if head.layer == layer:
                    values = attention.project("value", normed, [head.number])
                    keys = paths.model.tensor(key_of(role)[:, None, : z.shape[1], None])
                    taken = torch.take_along_dim(values, keys, dim=2)
                    z[:, :, head.number] = attention.gated(taken, normed, [head.number])[:, 0]
            return z

        return {head.layer: partial(attend, head.layer) for head, _ in self.hand_built}

    def as_weights(
        self, layer: int, W_O: Tensor, baseline: Baseline
    ) -> tuple[Tensor, Tensor | None]:
        """The layer's new W_O (head × d_head × width), and what must be added to its bias."""
        factors = W_O.new_ones(len(W_O))
        for number, factor in self.by_layer()[layer].items():
            factors[number] = factor
        scaled = W_O * factors[:, None, None]
        if baseline is None:
            return scaled, None
        return scaled, baseline[layer].to(W_O).flatten() @ (W_O - scaled).flatten(0, 1)


INTACT = Intervention()


def without(heads: Iterable[Head], scale: float = 0.0) -> Intervention:
    return Intervention(frozenset((head, float(scale)) for head in heads))
