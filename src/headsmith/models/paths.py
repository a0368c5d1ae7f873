"""Direct paths along the residual stream of one recorded run, with all else held as it was."""

from copy import copy
from functools import cached_property

import torch
from torch import Tensor

from headsmith.heads import Head
from headsmith.models.anatomy import affine
from headsmith.models.attention import Attention
from headsmith.models.model import Model
from headsmith.models.norms import Norm
from headsmith.models.products import linear, product
from headsmith.models.routes import entering
from headsmith.models.running import Recording

ATTENTION, MLP = 0, 1  # the two steps of a layer; step 2 × layer + MLP is that layer's MLP

# What each norm multiplies by, as sequence × position × 1: ("output", step), ("stream", step) or
# ("final", 0). To be held, they are first reduced to suit the directions that are pulled back.
Scales = dict[tuple[str, int], Tensor]


def wide_parts(model: Model) -> dict[str, int]:
    """All that writes to the stream and is not a head, with the step at which it does."""
    steps = {"embed": -1}
    for layer, block in enumerate(model.blocks):
        steps |= {f"mixer.{layer}": 2 * layer + ATTENTION} if block.mixer else {}
        steps[f"mlp.{layer}"] = 2 * layer + MLP
    return steps


class Paths:
    def __init__(self, model: Model, recording: Recording) -> None:
        self.model, self.recording, self.routes = model, recording, model.layout.routes
        self.final_norm, self.length = model.layout.final_norm, recording.stream[0].shape[1]
        after_each = (norm for route in self.routes for norm in (route.between, route.after))
        self._stream_norms = {step: norm for step, norm in enumerate(after_each) if norm}
        self._layers: dict[int, Attention] = {}
        self._sums: dict[int, Tensor] = {}

    def at(self, positions: Tensor) -> "Paths":
        """Cut to some positions of each sequence, for changes that attention does not carry."""
        sequences = torch.arange(len(positions))[:, None]
        cut = copy(self)
        cut.recording, cut._sums = self.recording[sequences, positions], {}
        return cut

    def attention(self, layer: int) -> Attention:
        if layer not in self._layers:
            if next(self.model.blocks[layer].module.parameters()).device != self.model.device:
                self._layers.clear()  # each holds a copy of weights that lie on another card
            self._layers[layer] = Attention(self.model, layer, self.length)
        return self._layers[layer]

    def _output(self, layer: int) -> Tensor:
        """What a layer's heads return together, before any norm."""
        attention = self.attention(layer)
        return linear(
            self.recording.z[layer].flatten(2), attention.W_O.flatten(0, 1).T, attention.b_O
        )

    def write(self, part: str) -> Tensor:
        """What one of the `wide_parts` adds to the stream."""
        kind, _, number = part.partition(".")
        if kind == "embed":
            return self.recording.stream[0]
        layer = int(number)
        if kind == "mixer":
            return _through(self.routes[layer].mixer, self.recording.mixer[layer])
        return self._sum(2 * layer + MLP) - self._after(2 * layer + ATTENTION)

    def _sum(self, step: int) -> Tensor:
        """The stream just after a step's addition."""
        if step in self._sums:
            return self._sums[step]
        (layer, part), recording = divmod(step, 2), self.recording
        route, total = self.routes[layer], recording.stream[layer + part]
        if part == MLP and route.after:
            total = (
                recording.unnormed[layer]
                if layer in recording.unnormed
                else total / route.after.gain
            )
        if part == ATTENTION and layer in recording.z:
            total = total + _through(route.heads, self._output(layer))
        if part == ATTENTION and layer in recording.mixer:
            total = total + self.write(f"mixer.{layer}")
        return self._sums.setdefault(step, total) if step in self._stream_norms else total

    def _after(self, step: int) -> Tensor:
        return _through(self._stream_norms.get(step), self._sum(step))

    def heads_change(self, layer: int, numbers: list[int], z: Tensor) -> Tensor:
        """How a layer's addition changes if these heads output `z` (head × d_head) instead."""
        difference = (z - self.recording.z[layer][:, :, numbers]).flatten(2)
        change = product(difference, self.attention(layer).W_O[numbers].flatten(0, 1))
        if (norm := self.routes[layer].heads) is None or norm.eps is None:
            return _through(norm, change)
        output = self._output(layer)
        return norm(output + change) - norm(output)

    def patched(self, changes: dict[int, Tensor], layer: int) -> Tensor:
        """The stream entering `layer` with these steps' additions changed; -1 is the embedding."""
        if not self._stream_norms:
            return sum(changes.values(), start=self.recording.stream[layer])
        carried = changes.get(-1, torch.zeros_like(self.recording.stream[0]))
        for step in range(max(0, min(changes, default=0)), 2 * layer):
            carried = carried + changes.get(step, 0)
            if (norm := self._stream_norms.get(step)) and norm.eps is None:
                carried = carried * norm.gain
            elif norm:
                carried = norm(self._sum(step) + carried) - self._after(step)
        return self.recording.stream[layer] + carried

    @cached_property
    def scales(self) -> Scales:
        found: Scales = {}
        for step, norm in self._stream_norms.items():
            if norm.eps is not None:
                found["stream", step] = norm.inverse_scale(self._sum(step))
        for layer, route in enumerate(self.routes):
            if route.heads and route.heads.eps is not None:
                found["output", 2 * layer] = route.heads.inverse_scale(self._output(layer))
        if final := self.final_norm:
            found["final", 0] = final.inverse_scale(self.recording.stream[self.model.layers])
        return found

    def pull_back(self, directions: Tensor, reader: int, writer: int, held: Scales) -> Tensor:
        """From directions in the stream entering layer `reader` to those, in the output of layer
        `writer`'s W_O, that read the same. Norms on the way keep the scale that they had."""
        step = 2 * writer + ATTENTION
        for later in reversed(range(step, 2 * reader)):
            if norm := self._stream_norms.get(later):
                directions = norm.fold(directions) * held.get(("stream", later), 1)
        if norm := self.routes[writer].heads:
            directions = norm.fold(directions) * held.get(("output", step), 1)
        return directions

    def writer(self, head: Head) -> Tensor:
        """d_head × width: W_O with any norm on the heads' output folded in."""
        W_O, norm = self.attention(head.layer).W_O[head.number], self.routes[head.layer].heads
        return norm.centre(W_O) * norm.gain if norm else W_O

    def fold_unembedding(self, rows: Tensor) -> Tensor:
        """Rows of the unembedding as directions in the last stream, once standardised."""
        if projection := self.model.anatomy.last_projection:
            rows = rows @ affine(projection, self.model.device)[0].T
        rows = rows * self.model.unembedding.scale
        return self.final_norm.fold(rows) if self.final_norm else rows

    def logit_directions(self, rows: Tensor, held: Scales) -> Tensor:
        """Rows of the unembedding as directions in the last stream, its scale held."""
        return self.fold_unembedding(rows) * held.get(("final", 0), 1)

    def embed(self, ids: Tensor) -> Tensor:
        """Tokens as they enter the stream, with no position."""
        return entering(self.model.anatomy, ids[:, None], positions=False)[:, 0].to(ids.device)


def _through(norm: Norm | None, x: Tensor) -> Tensor:
    return norm(x) if norm else x
