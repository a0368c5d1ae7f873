"""One layer's heads as matrices, in one form for all families."""

import torch
from torch import Tensor

from headsmith.models.anatomy import affine
from headsmith.models.model import Model
from headsmith.results.circuit import Input

INPUTS: tuple[Input, ...] = ("query", "key", "value")
ALL = slice(None)


class Attention:
    """The weights of a layer, with its mask and rotation for sequences of one length."""

    def __init__(self, model: Model, layer: int, length: int) -> None:
        self.model, self.layer, self.length = model, layer, length
        self.layout = own = model.layout.heads[layer]
        self.norm, self.rotary, self.scale = own.norm, own.rotary, own.scale
        self.projections = own.projections
        W_O, self.b_O = affine(model.blocks[layer].output, model.device)
        self.W_O = W_O.unflatten(0, (model.heads, -1))  # head × d_head × width
        self.d_head = self.W_O.shape[1]
        # A few heads' columns.
        self._latest: dict[str, tuple[list[int], list[tuple[Tensor, Tensor]]]] = {}

    def owner(self, kind: str, number: int) -> int:
        """Which of the layer's queries, keys or values this head uses."""
        return self.projections[kind].owners[number]

    def weights(self, kind: str, number: int) -> tuple[Tensor, Tensor]:
        """As stored: width × d_head, and the bias. For a projection that is one matrix."""
        ((rows, bias),) = self.projections[kind].rows([self.owner(kind, number)])
        return rows.T, bias

    def normed(self, stream: Tensor) -> Tensor:
        return self.norm(stream) if self.norm else stream

    def standardised(self, stream: Tensor) -> Tensor:
        return self.norm.standardise(stream) if self.norm else stream

    def project(self, kind: str, normed: Tensor, numbers: list[int]) -> Tensor:
        """… × position × width → … × head × position × d_head, before rotation."""
        projection, owners = self.projections[kind], [self.owner(kind, n) for n in numbers]
        chosen, rows = self._latest.get(kind, (None, []))
        if chosen != owners:
            rows = projection.rows(owners)
            if 2 * len(owners) <= self.model.heads:
                self._latest[kind] = owners, rows
        return projection.finished(normed, projection.linear(normed, rows), owners)

    def gated(self, x: Tensor, normed: Tensor, numbers: list[int]) -> Tensor:
        """`x`, as … × head × position × d_head, times any gate on these heads' outputs."""
        gate = self.layout.gate
        return x * gate(self.project("gate", normed, numbers)) if gate else x

    def rotate(self, kind: Input, x: Tensor, positions: slice | int | Tensor = ALL) -> Tensor:
        if self.rotary is None:
            return x
        cos, sin = self.model.layout.rotation(self.layer, self.length)[kind]
        return (x * cos[positions]).addcmul_(x @ self.rotary.swap, sin[positions])

    def scores(
        self, queries: Tensor, keys: Tensor, numbers: list[int], rows: slice = ALL
    ) -> Tensor:
        """Masked scores of rotated queries, which stand at `rows`, against all rotated keys."""
        bias = self.model.layout.bias(self.layer, self.length)[0][:, rows, : keys.shape[-2]]
        return self.unmasked(queries, keys) + (bias[numbers] if len(bias) > 1 else bias)

    def unmasked(self, queries: Tensor, keys: Tensor) -> Tensor:
        scores, cap = queries @ keys.mT * self.scale, self.layout.cap
        return cap * torch.tanh(scores / cap) if cap else scores

    def softmax(self, scores: Tensor, numbers: list[int]) -> Tensor:
        if (sinks := self.model.layout.bias(self.layer, self.length)[1]) is None:
            return scores.softmax(-1)
        sink = sinks[numbers, None].expand(*scores.shape[:-1], -1)
        return torch.cat([scores, sink], -1).softmax(-1)[..., : scores.shape[-1]]

    def pattern(self, normed: Tensor, numbers: list[int], rows: slice = ALL) -> Tensor:
        queries = self.rotate("query", self.project("query", normed[:, rows], numbers), rows)
        keys = self.rotate("key", self.project("key", normed, numbers))
        return self.softmax(self.scores(queries, keys, numbers, rows), numbers)

    def folded(self, kind: Input, number: int) -> Tensor:
        """width × d_head: W_Q, W_K or W_V with the norms' gains and centring folded in."""
        sample = self.model.layout.samples[self.layer]
        W = self.projections[kind].folded(self.owner(kind, number), sample)
        return (self.norm.fold(W) if self.norm else W).T

    def scales(self, stream: Tensor) -> dict[str, Tensor]:
        """What the "input" norm, any norm on a head's input and any "gate" multiply by.

        Each is sequence × position × (1, owner, or head × d_head).
        """
        found = {"input": self.norm.inverse_scale(stream)} if self.norm else {}
        for kind in INPUTS:
            if (projection := self.projections[kind]).norm:
                normed = self.normed(stream)
                scale = projection.inverse_scale(normed, projection.every(normed))[..., 0].mT
                found[kind] = scale.expand(-1, -1, projection.count)
        if self.layout.gate:
            gates = self.gated(torch.ones(()), self.normed(stream), list(range(self.model.heads)))
            found["gate"] = gates.transpose(1, 2)
        return found
