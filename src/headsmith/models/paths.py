"""Direct paths along the residual stream of one recorded run, with all else held as it was."""

from copy import copy
from functools import cached_property

import torch
from torch import Tensor

from headsmith.heads import Head
from headsmith.models.anatomy import affine, first_of
from headsmith.models.attention import Attention
from headsmith.models.model import Model
from headsmith.models.norms import Norm, measure_norm
from headsmith.models.products import product
from headsmith.models.running import Recording

_FINAL_NORMS = ("norm", "ln_f", "final_layer_norm", "final_layernorm")
ATTENTION, MLP = 0, 1  # the two steps of a layer; step 2 × layer + MLP is that layer's MLP

# What each norm multiplies by, as sequence × position × 1: ("output", step), ("stream", step) or
# ("final", 0). To be held, they are first reduced to suit the directions that are pulled back.
Scales = dict[tuple[str, int], Tensor]


class Paths:
    def __init__(self, model: Model, recording: Recording) -> None:
        assert model.family is not None
        self.model, self.family, self.recording = model, model.family, recording
        self.multiplier: float = getattr(model.config, "residual_multiplier", 1.0)
        post_norm = not getattr(model.config, "do_layer_norm_before", True)
        self._output_norms = self._norms(self.family.output_norms)
        self._stream_norms = self._norms(self.family.stream_norms if post_norm else None)
        self._layers: dict[int, Attention] = {}
        self._sums: dict[int, Tensor] = {}
        self._whole = recording

    def _norms(self, names: tuple[str, str] | None) -> list[Norm]:
        """One for each step, or none."""
        model = self.model
        return [
            measure_norm(block.module.get_submodule(name), (1, model.width), model.device)
            for block in model.blocks
            for name in names or ()
        ]

    def at(self, positions: Tensor) -> "Paths":
        """Cut to some positions of each sequence, for changes that attention does not carry."""
        sequences = torch.arange(len(positions))[:, None]
        cut = copy(self)
        cut.recording, cut._sums = self.recording[sequences, positions], {}
        return cut

    def attention(self, layer: int) -> Attention:
        if layer not in self._layers:
            if next(self.model.blocks[layer].output.parameters()).device != self.model.device:
                self._layers.clear()  # each holds a copy of weights that lie on another card
            self._layers[layer] = Attention(self.model, layer, self._whole)
        return self._layers[layer]

    def _output(self, step: int) -> Tensor:
        """What a step's attention or MLP returns, before any norm."""
        layer, part = divmod(step, 2)
        if part == MLP:
            return self.recording.mlp[layer]
        attention = self.attention(layer)
        return self.recording.z[layer].flatten(2) @ attention.W_O.flatten(0, 1) + attention.b_O

    def _finish(self, step: int, output: Tensor) -> Tensor:
        output = self._output_norms[step](output) if self._output_norms else output
        return output if self.multiplier == 1 else output * self.multiplier

    def write(self, step: int) -> Tensor:
        """What a step adds to the stream."""
        return self._finish(step, self._output(step))

    def _sum(self, step: int) -> Tensor:
        """The stream just after a step's addition."""
        if step not in self._sums:
            layer, part = divmod(step, 2)
            before = self._after(step - 1) if part == MLP else self.recording.stream[layer]
            self._sums[step] = before + self.write(step)
        return self._sums[step]

    def _after(self, step: int) -> Tensor:
        return self._stream_norms[step](self._sum(step)) if self._stream_norms else self._sum(step)

    def rebuilt_stream(self, layer: int) -> Tensor:
        """The stream leaving a layer, from its parts."""
        return self._after(2 * layer + MLP)

    def heads_change(self, layer: int, numbers: list[int], z: Tensor) -> Tensor:
        """How a layer's addition changes if these heads output `z` (head × d_head) instead."""
        difference = (z - self.recording.z[layer][:, :, numbers]).flatten(2)
        change = product(difference, self.attention(layer).W_O[numbers].flatten(0, 1))
        step = 2 * layer + ATTENTION
        if not self._output_norms:
            return self._finish(step, change)
        output = self._output(step)
        return self._finish(step, output + change) - self._finish(step, output)

    def patched(self, changes: dict[int, Tensor], layer: int) -> Tensor:
        """The stream entering `layer` with these steps' additions changed; -1 is the embedding."""
        if not self._stream_norms:
            return sum(changes.values(), start=self.recording.stream[layer])
        carried = changes.get(-1, torch.zeros_like(self.recording.stream[0]))
        for step in range(max(0, min(changes, default=0)), 2 * layer):
            changed = self._sum(step) + carried + changes.get(step, 0)
            carried = self._stream_norms[step](changed) - self._after(step)
        return self.recording.stream[layer] + carried

    @cached_property
    def scales(self) -> Scales:
        found: Scales = {}
        for step, norm in enumerate(self._stream_norms):
            found["stream", step] = norm.inverse_scale(self._sum(step))
        for step in range(ATTENTION, len(self._output_norms), 2):
            found["output", step] = self._output_norms[step].inverse_scale(self._output(step))
        if final := self.final_norm:
            found["final", 0] = final.inverse_scale(self.recording.stream[self.model.layers])
        return found

    def pull_back(self, directions: Tensor, reader: int, writer: int, held: Scales) -> Tensor:
        """From directions in the stream entering layer `reader` to those, in the output of layer
        `writer`'s W_O, that read the same. Norms on the way keep the scale that they had."""
        step = 2 * writer + ATTENTION
        for later in reversed(range(step, 2 * reader)) if self._stream_norms else ():
            directions = self._stream_norms[later].fold(directions) * held["stream", later]
        if self._output_norms:
            directions = self._output_norms[step].fold(directions) * held["output", step]
        return directions * self.multiplier

    def writer(self, head: Head) -> Tensor:
        """d_head × width: W_O with any norm on the heads' output folded in."""
        W_O = self.attention(head.layer).W_O[head.number]
        if self._output_norms:
            norm = self._output_norms[2 * head.layer + ATTENTION]
            return norm.centre(W_O) * norm.gain
        return W_O

    @cached_property
    def final_norm(self) -> Norm | None:
        module = first_of(self.model.holder, _FINAL_NORMS)
        return measure_norm(module, (1, self.model.width), self.model.device) if module else None

    def fold_unembedding(self, rows: Tensor) -> Tensor:
        """Rows of the unembedding as directions in the last stream, once standardised."""
        if projection := first_of(self.model.holder, ("project_out",)):
            rows = rows @ affine(projection, self.model.device)[0].T
        rows = rows * self.model.unembedding.scale
        return self.final_norm.fold(rows) if self.final_norm else rows

    def logit_directions(self, rows: Tensor, held: Scales) -> Tensor:
        """Rows of the unembedding as directions in the last stream, its scale held."""
        return self.fold_unembedding(rows) * held.get(("final", 0), 1)

    def embed(self, rows: Tensor) -> Tensor:
        """Rows of the embedding as they enter the stream, with no position."""
        if projection := first_of(self.model.holder, ("project_in",)):
            rows = rows @ affine(projection, self.model.device)[0]
        if norm := first_of(self.model.holder, ("word_embeddings_layernorm",)):
            rows = measure_norm(norm, (1, self.model.width), self.model.device)(rows)
        return rows
