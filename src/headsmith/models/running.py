"""One forward pass of transformers' own modules, with hooks that watch, edit, resume and stop."""

from collections.abc import Callable, Container, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from headsmith.models import chunked
from headsmith.models.anatomy import Anatomy, Layer, first_tensor, main_tensor, pattern_of

# (z: sequence × position × head × d_head, the stream entering the layer) → the z to use
Edit = Callable[[Tensor, Tensor], Tensor]
# (layer, first query, pattern: sequence × head × queries × keys); long patterns come in pieces
Watcher = Callable[[int, int, Tensor], None]


@dataclass
class Recording:
    """A run's activations by layer, in float32. The last three are of layers that have them."""

    stream: dict[int, Tensor] = field(default_factory=dict)  # entering the layer; last: leaving
    z: dict[int, Tensor] = field(default_factory=dict)  # before any edit
    mixer: dict[int, Tensor] = field(default_factory=dict)
    unnormed: dict[int, Tensor] = field(default_factory=dict)  # entering a closing norm
    parallel_mlp: dict[int, Tensor] = field(default_factory=dict)

    def __getitem__(self, rows: slice | tuple[Tensor, Tensor]) -> "Recording":
        """Some of the sequences, or some places in each."""
        return Recording(*({n: x[rows] for n, x in part.items()} for part in vars(self).values()))

    def of_layers(self, layers: Container[int]) -> "Recording":
        parts = vars(self).values()
        return Recording(*({n: x for n, x in part.items() if n in layers} for part in parts))


@dataclass(frozen=True)
class Plan:
    edits: Mapping[int, Edit] = field(default_factory=dict)
    watch: Watcher | None = None
    record: Recording | None = None
    resume: tuple[Recording, int] | None = None  # a run that is the same up to this layer's z
    streams_only: bool = False  # of the recording
    stop: int | None = None  # the first layer that is not needed
    needed: tuple[Tensor, ...] | None = None  # the only (sequence, position) whose output is read


class Stopped(Exception):
    """Ends a pass early, with what it was run for."""


class Hooked(ExitStack):
    """Changes to a network that last for one pass."""

    def __init__(self, anatomy: Anatomy) -> None:
        super().__init__()
        self.anatomy = anatomy

    def forward(self, tokens: Tensor, in_chunks: bool = True) -> Any:
        """What the unembedding would read, or else what the pass was stopped with."""
        anatomy, network = self.anatomy, self.anatomy.network
        chunk = anatomy.chunk if in_chunks and tokens.shape[1] > 2 * (anatomy.chunk or 0) else None
        anatomy.config._attn_implementation = chunked.name_of(chunk) if chunk else "eager"
        self.callback(setattr, anatomy.config, "_attn_implementation", "eager")
        self.before(network.get_output_embeddings(), stop)
        try:
            network(input_ids=tokens, use_cache=False)
        except Stopped as stopped:
            return stopped.args[0]

    def set(self, module: nn.Module, name: str, value: object) -> None:
        own = vars(module)
        self.callback(
            partial(own.update, {name: own[name]}) if name in own else partial(own.pop, name)
        )
        own[name] = value

    def answer(self, module: nn.Module, output: object) -> None:
        self.set(module, "forward", lambda *_, **__: output)

    def before(self, module: nn.Module, see: Callable[[Tensor], object]) -> None:
        def hook(_: nn.Module, args: Any, kwargs: Any) -> None:
            see(first_tensor(args, kwargs))

        self.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))

    def after(self, module: nn.Module, see: Callable[[Tensor], object]) -> None:
        def hook(_: nn.Module, __: Any, output: Any) -> None:
            see(main_tensor(output))

        self.enter_context(module.register_forward_hook(hook))


def stop(result: object) -> None:
    raise Stopped(result)


class Pass(Hooked):
    def __init__(self, anatomy: Anatomy, plan: Plan) -> None:
        super().__init__(anatomy)
        self.plan, self.device = plan, anatomy.embedding.weight.device
        self.resume = plan.resume if anatomy.resumes else None
        self.stream = torch.empty(0)

    def run(self, tokens: Tensor) -> Tensor | None:
        """The final hidden states, or None if the plan stops early."""
        plan, first = self.plan, self.resume[1] if self.resume else 0
        if self.resume:
            self._resume(*self.resume, tokens.shape[1])
        for layer, block in enumerate(self.anatomy.blocks[first:], first):
            self._hook(layer, block)
        # A whole run is recorded whole.
        if plan.needed and len(plan.needed[0]) and (plan.resume or not plan.record):
            self._narrow_last_mlp(plan.needed)
        return self.forward(tokens)

    def _keep(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device, torch.float32)

    def _resume(self, earlier: Recording, layer: int, length: int) -> None:
        block = self.anatomy.blocks[layer]

        def restored(tensor: Tensor) -> Tensor:
            home, dtype = (
                next(block.module.parameters()).device,
                self.anatomy.embedding.weight.dtype,
            )
            return tensor[:, :length].to(home, dtype, copy=True)  # some families add in place

        stream = restored(earlier.stream[layer])
        for skipped in self.anatomy.blocks[:layer]:  # slicing the list would break its settings
            self.answer(skipped.module, skipped.returning(stream))
        if self.plan.watch or not self.anatomy.skips_parts:
            return
        if block.attention and (output := block.output) and block.ends_with_output:
            z = restored(earlier.z[layer]).flatten(2)
            self.set(block.attention, "forward", lambda *_, **__: (output(z), None))
        if block.mlp and block.parallel:
            self.answer(block.mlp, restored(earlier.parallel_mlp[layer]))

    def _narrow_last_mlp(self, needed: tuple[Tensor, ...]) -> None:
        """Nothing attends to the last MLP's output, so it only runs where that is read."""
        blocks = self.anatomy.blocks
        answered = blocks[-1].parallel and self.resume and self.resume[1] == len(blocks) - 1
        if (mlp := blocks[-1].mlp) is None or answered or not self.anatomy.skips_parts:
            return
        forward = mlp.forward

        def narrowed(x: Tensor) -> Any:
            places = tuple(index.to(x.device) for index in needed)
            output = forward(x[places][None])
            padded = torch.zeros_like(x)
            padded[places] = main_tensor(output)[0]
            return (padded, *output[1:]) if isinstance(output, tuple) else padded

        self.set(mlp, "forward", narrowed)

    def _hook(self, layer: int, block: Layer) -> None:
        plan, hold = self.plan, self.enter_context
        self.before(block.module, partial(self._enter, layer))
        if block.output and ((plan.record and not plan.streams_only) or layer in plan.edits):
            hold(block.output.register_forward_pre_hook(partial(self._z, layer)))
        if block.attention and plan.watch:
            self.set(block.attention, "headsmith_watch", partial(plan.watch, layer))
            hold(block.attention.register_forward_hook(partial(self._pattern, layer)))
        if plan.record and self.anatomy.chained:
            self._record(plan.record, layer, block)

    def _enter(self, layer: int, stream: Tensor) -> None:
        self.stream = stream
        if self.plan.record and self.anatomy.chained:
            self.plan.record.stream[layer] = self._keep(stream)
        if layer == self.plan.stop:
            stop(None)

    def _z(self, layer: int, _: nn.Module, args: Any) -> tuple[Any, ...] | None:
        z = args[0].unflatten(-1, (self.anatomy.heads, -1))
        if self.plan.record:
            self.plan.record.z[layer] = self._keep(z)
        if edit := self.plan.edits.get(layer):
            edited = edit(z.to(self.device, torch.float32), self._keep(self.stream))
            return edited.flatten(2).to(z), *args[1:]
        return None

    def _pattern(self, layer: int, _: nn.Module, __: Any, output: Any) -> None:
        if self.plan.watch and (pattern := pattern_of(output)) is not None:
            self.plan.watch(layer, 0, pattern)

    def _record(self, record: Recording, layer: int, block: Layer) -> None:
        def keep(part: dict[int, Tensor], tensor: Tensor) -> None:
            part[layer] = self._keep(tensor).reshape(self.stream.shape).clone()

        self.after(block.module, lambda x: record.stream.update({layer + 1: self._keep(x)}))
        if self.plan.streams_only:
            return
        if block.mixer:
            self.after(block.mixer, partial(keep, record.mixer))
        if block.closing_norm:
            self.before(block.closing_norm, partial(keep, record.unnormed))
        if block.mlp and block.parallel:
            self.after(block.mlp, partial(keep, record.parallel_mlp))
