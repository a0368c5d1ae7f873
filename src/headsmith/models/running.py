"""One forward pass of transformers' own modules, with hooks that watch, edit, resume and stop."""

from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from headsmith.models import chunked
from headsmith.models.anatomy import Layer, main_tensor

if TYPE_CHECKING:
    from headsmith.models.model import Model

# (z: sequence × position × head × d_head, the stream entering the layer) → the z to use
Edit = Callable[[Tensor, Tensor], Tensor]
# (layer, first query, pattern: sequence × head × queries × keys); long patterns come in pieces
Watcher = Callable[[int, int, Tensor], None]


@dataclass
class Recording:
    """A run's activations by layer, in float32."""

    stream: dict[int, Tensor] = field(default_factory=dict)  # entering the layer; last: leaving
    z: dict[int, Tensor] = field(default_factory=dict)  # before any edit
    mlp: dict[int, Tensor] = field(default_factory=dict)
    calls: dict[int, dict[str, Any]] = field(default_factory=dict)  # attention's mask and rotation

    def __getitem__(self, rows: slice | tuple[Tensor, Tensor]) -> "Recording":
        """Some of the sequences, or some places in each."""
        parts = ({n: x[rows] for n, x in part.items()} for part in (self.stream, self.z, self.mlp))
        stream, z, mlp = parts
        return Recording(stream, z, mlp, self.calls)

    def of_layers(self, layers: Container[int]) -> "Recording":
        parts: Iterable[dict[int, Any]] = vars(self).values()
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


class _Stopped(Exception):
    pass


class Pass(ExitStack):
    def __init__(self, model: "Model", plan: Plan) -> None:
        super().__init__()
        self.model, self.plan = model, plan
        self.stream = torch.empty(0)

    def run(self, tokens: Tensor) -> Tensor | None:
        """The final hidden states, or None if the plan stops early."""
        model, plan = self.model, self.plan
        first = plan.resume[1] if plan.resume else 0
        if plan.resume:
            self._resume(*plan.resume, tokens.shape[1])
        for layer in range(first, model.layers):
            self._hook(layer, model.blocks[layer])
        # A whole run is recorded whole.
        if plan.needed and len(plan.needed[0]) and (plan.resume or not plan.record):
            self._narrow_last_mlp(plan.needed)
        long = tokens.shape[1] > 2 * chunked.QUERIES and model.can_chunk
        model.config._attn_implementation = chunked.NAME if long else "eager"
        with suppress(_Stopped):
            return main_tensor(model.decoder(input_ids=tokens, use_cache=False)[0])
        return None

    def _set(self, module: nn.Module, name: str, value: object) -> None:
        own = vars(module)
        self.callback(
            partial(own.update, {name: own[name]}) if name in own else partial(own.pop, name)
        )
        own[name] = value

    def _keep(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.model.device, torch.float32)

    def _resume(self, earlier: Recording, layer: int, length: int) -> None:
        model, block = self.model, self.model.blocks[layer]

        def restored(tensor: Tensor) -> Tensor:
            return tensor[:, :length].to(next(block.output.parameters())).contiguous()

        stream = restored(earlier.stream[layer])
        for skipped in model.blocks[:layer]:  # slicing the list would break per-layer settings
            passed = (stream, None) if model.blocks_return_tuples else stream
            self._set(skipped.module, "forward", lambda *_, passed=passed, **__: passed)
        if model.family is None or self.plan.watch:
            return
        if not model.family.adds_residual:
            z = restored(earlier.z[layer]).flatten(2)
            self._set(block.attention, "forward", lambda *_, **__: (block.output(z), None))
        if model.parallel:
            output = restored(earlier.mlp[layer])  # falcon adds to it in place, hence the clone
            self._set(model.mlp(layer), "forward", lambda *_, **__: output.clone())

    def _narrow_last_mlp(self, needed: tuple[Tensor, ...]) -> None:
        """Nothing attends to the last MLP's output, so it only runs where that is read."""
        model, last = self.model, self.model.layers - 1
        if model.family is None or model.family.mlp != "mlp":
            return
        if self.plan.resume and self.plan.resume[1] == last and model.parallel:
            return
        forward = model.mlp(last).forward

        def narrowed(x: Tensor) -> Any:
            places = tuple(index.to(x.device) for index in needed)
            output = forward(x[places][None])
            padded = torch.zeros_like(x)
            padded[places] = main_tensor(output)[0]
            return (padded, *output[1:]) if isinstance(output, tuple) else padded

        self._set(model.mlp(last), "forward", narrowed)

    def _hook(self, layer: int, block: Layer) -> None:
        plan, hold = self.plan, self.enter_context
        hold(block.module.register_forward_pre_hook(partial(self._enter, layer), with_kwargs=True))
        if (plan.record and not plan.streams_only) or layer in plan.edits:
            hold(block.output.register_forward_pre_hook(partial(self._z, layer)))
        if plan.watch:
            self._set(block.attention, "headsmith_watch", partial(plan.watch, layer))
            hold(block.attention.register_forward_hook(partial(self._pattern, layer)))
        if plan.record:
            self._record(plan.record, layer, block)

    def _enter(self, layer: int, _: nn.Module, args: Any, kwargs: Any) -> None:
        self.stream = args[0] if args else kwargs["hidden_states"]
        if self.plan.record:
            self.plan.record.stream[layer] = self._keep(self.stream)
        if layer == self.plan.stop:
            raise _Stopped

    def _z(self, layer: int, _: nn.Module, args: Any) -> tuple[Tensor] | None:
        z = args[0].unflatten(-1, (self.model.heads, -1))
        if self.plan.record:
            self.plan.record.z[layer] = self._keep(z)
        if edit := self.plan.edits.get(layer):
            edited = edit(z.to(self.model.device, torch.float32), self._keep(self.stream))
            return (edited.flatten(2).to(z),)
        return None

    def _pattern(self, layer: int, _: nn.Module, __: Any, output: Any) -> None:
        if self.plan.watch and output[1] is not None:
            self.plan.watch(layer, 0, output[1])

    def _record(self, record: Recording, layer: int, block: Layer) -> None:
        def call(_: nn.Module, __: Any, kwargs: dict[str, Any]) -> None:
            wanted = ("attention_mask", "position_embeddings", "alibi")
            record.calls[layer] = {name: kwargs.get(name) for name in wanted}

        def mlp(_: nn.Module, __: Any, output: Any) -> None:
            record.mlp[layer] = self._keep(main_tensor(output)).reshape(self.stream.shape).clone()

        def leave(_: nn.Module, __: Any, output: Any) -> None:
            record.stream[layer + 1] = self._keep(main_tensor(output))

        self.enter_context(block.module.register_forward_hook(leave))
        if self.model.family:
            self.enter_context(block.attention.register_forward_pre_hook(call, with_kwargs=True))
        if self.model.family and not self.plan.streams_only:
            self.enter_context(self.model.mlp(layer).register_forward_hook(mlp))
