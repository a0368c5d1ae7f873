"""Find a decoder's parts by watching one short forward pass, and not by their names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from transformers.pytorch_utils import Conv1D

from headsmith.errors import HeadsmithError
from headsmith.models.products import as_float32, stored
from headsmith.models.unembedding import Unembedding

LINEAR = (nn.Linear, Conv1D)
_SEQUENCES, _LENGTH = 2, 7
_CONTEXTS = ("max_position_embeddings", "max_seq_len", "max_target_positions", "context_length")


class Unexplained(Exception):
    """The model does something that headsmith has no reading of. The message says what."""


@dataclass(frozen=True)
class Layer:
    module: nn.Module
    outputs: int  # how many things it returns; 0 for the bare stream
    attention: nn.Module | None  # returns the pattern
    output: nn.Module | None  # the output projection, whose input is z
    mixer: nn.Module | None  # a convolution or recurrence, which also reads earlier positions
    closing_norm: nn.Module | None  # on the stream itself, as it leaves
    ends_with_output: bool  # attention returns just what its output projection does
    mlp: nn.Module | None
    parallel: bool  # the MLP never sees its own layer's attention

    def returning(self, stream: Tensor) -> Any:
        return (stream, *[None] * (self.outputs - 1)) if self.outputs else stream


@dataclass(frozen=True)
class Anatomy:
    network: Any
    blocks: list[Layer]
    heads: int
    unembedding: Unembedding
    last_projection: nn.Module | None  # between the last norm and the unembedding
    chained: bool  # each block hands the next one stream, as sequence × position × width
    # Ways to save time or memory, which `checks` turns on once they have changed no result.
    resumes: bool = False  # a run can start from a recorded stream
    skips_parts: bool = False
    chunk: int | None = None  # how many queries attention runs at a time, on long sequences

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config()

    @property
    def embedding(self) -> Any:
        return self.network.get_input_embeddings()


def context_of(config: Any) -> int | None:
    stated = (getattr(config, name, None) for name in _CONTEXTS)
    return next((size for size in stated if size and size > 0), None)


class Call(NamedTuple):
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any

    @property
    def x(self) -> Tensor:
        return first_tensor(self.args, self.kwargs)

    @property
    def y(self) -> Tensor:
        return main_tensor(self.output)


@contextmanager
def tracing(modules: Iterable[nn.Module]) -> Iterator[list[Call]]:
    """Each call as it ends, with copies of its tensors: some families go on to change them."""
    calls: list[Call] = []
    inputs: list[Any] = []

    def copied(values: Any) -> Any:
        return tree_map_only(
            Tensor, lambda x: x if isinstance(x, nn.Parameter) else x.clone(), values
        )

    def end(module: nn.Module, _: Any, __: Any, output: Any) -> None:
        args, kwargs = inputs.pop()
        calls.append(Call(module, args, kwargs, copied(output)))

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(
                module.register_forward_pre_hook(
                    lambda _, *given: inputs.append(copied(given)), with_kwargs=True
                )
            )
            hooks.enter_context(module.register_forward_hook(end, with_kwargs=True))
        yield calls


def dissect(network: Any) -> Anatomy:
    config, embedding = network.config.get_text_config(), network.get_input_embeddings().weight
    length = min(_LENGTH, context_of(config) or _LENGTH)
    tokens = torch.arange(3, 3 + _SEQUENCES * length, device=embedding.device) % len(embedding)
    config._attn_implementation = "eager"
    with tracing(list(network.modules())[1:]) as calls:
        logits = network(input_ids=tokens.view(_SEQUENCES, -1), use_cache=False).logits
    if not logits.isfinite().all():
        raise FloatingPointError
    trace = _Trace(calls, (_SEQUENCES, length), config)
    blocks = trace.blocks(network)
    sizes = {
        pattern.shape[1]
        for block in blocks
        if block.attention
        and (pattern := pattern_of(trace.only(block.attention).output)) is not None
    }
    if len(sizes) > 1:
        raise Unexplained("its layers have different numbers of heads")
    head = trace.only(network.get_output_embeddings(), "its unembedding")
    ends = [trace.only(block.module) for block in blocks]
    widths = {trace.only(block.output).y.shape[-1] for block in blocks if block.output}
    stream = (*trace.shape, *widths)
    projections = (c for c in calls if isinstance(c.module, LINEAR) and _same(c.y, head.x))
    return Anatomy(
        network,
        blocks,
        heads=sizes.pop(),
        unembedding=Unembedding.of(head.module, config, head.y, logits),
        last_projection=next((call.module for call in projections), None),
        chained=all(call.x.shape == stream for call in ends)
        and all(_same(a.y, b.x) for a, b in pairwise(ends)),
    )


class _Trace:
    def __init__(self, calls: list[Call], shape: tuple[int, int], config: Any) -> None:
        self.calls, self.shape, self.config = calls, shape, config
        self.places: dict[nn.Module, list[int]] = defaultdict(list)
        for place, call in enumerate(calls):
            self.places[call.module].append(place)

    def only(self, module: nn.Module, what: str = "one of its layers") -> Call:
        if len(places := self.places.get(module, [])) != 1:
            raise Unexplained(f"{what} runs {len(places)} times in a pass over text, and not once")
        return self.calls[places[0]]

    def within(self, module: nn.Module) -> list[Call]:
        places = (place for part in module.modules() for place in self.places.get(part, ()))
        return [self.calls[place] for place in sorted(places)]

    def attending(self, module: nn.Module) -> list[Call]:
        """Those that return a pattern, the innermost first."""
        wanted = (*self.shape, self.shape[1])
        patterns = ((call, pattern_of(call.output)) for call in self.within(module))
        return [call for call, p in patterns if p is not None and (len(p), *p.shape[2:]) == wanted]

    def blocks(self, network: nn.Module) -> list[Layer]:
        lists = [
            modules
            for modules in network.modules()
            if isinstance(modules, nn.ModuleList) and self.attending(modules)
        ]
        if not lists:
            raise Unexplained("none of its layers gives an attention pattern")
        layers = list(map(self.layer, lists[0]))
        inside = set(lists[0].modules())
        if any(m is not lists[0] and not inside & set(m.modules()) for m in lists):
            raise Unexplained("its layers are not in one stack")
        return layers

    def layer(self, module: nn.Module) -> Layer:
        own, calls, attending = self.only(module), self.within(module), self.attending(module)
        attention = attending[0] if attending else None
        if attention and any(attention.module not in set(c.module.modules()) for c in attending):
            raise Unexplained("one of its layers attends twice")
        output = attention and self.output_projection(self.only(attention.module), calls)
        others = [
            call
            for call in calls
            if call.module in set(module.children())
            and any(weight.ndim > 1 for weight in call.module.parameters())
            and not (attention and attention.module in set(call.module.modules()))
        ]
        mixers = (c.module for c in others if not attention or _convolves(c.module) if _mixes(c))
        closing = (c.module for c in calls if _is_norm(c.module) and _same(c.y, own.y))
        mlp = next((c for c in others if c.module is getattr(module, "mlp", None)), None)
        mlp = mlp if mlp and len(mlp.args) == 1 and not mlp.kwargs and mlp.x.ndim == 3 else None
        stated = any(getattr(self.config, n, 0) for n in ("use_parallel_residual", "parallel_attn"))
        return Layer(
            module,
            outputs=len(own.output) if isinstance(own.output, tuple | list) else 0,
            attention=attention.module if attention else None,
            output=output.module if output else None,
            mixer=next(mixers, None),
            closing_norm=next(closing, None),
            ends_with_output=bool(
                attention and output and len(attention.output) == 2 and _same(attention.y, output.y)
            ),
            mlp=mlp.module if mlp else None,
            parallel=bool(
                mlp
                and attention
                and isinstance(mlp.output, Tensor)
                and (stated or _same(mlp.x, attention.x))
            ),
        )

    def output_projection(self, attention: Call, calls: list[Call]) -> Call:
        """Attention's last linear map; or the next one, if that only made its values."""
        linear = [call for call in calls if isinstance(call.module, LINEAR)]
        own = [n for n, call in enumerate(linear) if call.module in set(attention.module.modules())]
        place = own[-1] if own else len(linear)
        if own and _same(linear[place].x, attention.x) and not _same(linear[place].y, attention.y):
            place += 1
        if place == len(linear) or linear[place].x.shape[:-1] != self.shape:
            raise Unexplained("its heads do not pass through one output projection")
        return self.only(linear[place].module)


def _same(a: Any, b: Any) -> bool:
    """Some families flatten sequences and positions for a while."""
    both = isinstance(a, Tensor) and isinstance(b, Tensor)
    return both and torch.equal(a.flatten().cpu().float(), b.flatten().cpu().float())


def _is_norm(module: nn.Module) -> bool:
    return type(module).__name__.endswith("Norm")


def _convolves(module: nn.Module) -> bool:
    return any(weight.ndim == 3 and weight.shape[1] == 1 for weight in module.parameters())


def _mixes(call: Call) -> bool:
    """Whether its output at later positions follows its input at the first."""
    if call.x.ndim != 3:
        return False
    other = call.x.clone()
    other[:, 0] = 1 - other[:, 0]
    args, kwargs = with_first_tensor(call.args, call.kwargs, other)
    moved = (main_tensor(call.module(*args, **kwargs)) - call.y).view(*other.shape[:2], -1)
    # Experts round differently when their tokens change.
    return bool(moved[:, 1:].norm() > 16 * torch.finfo(moved.dtype).eps * call.y.norm())


def unsupported(model_type: str, reason: str) -> HeadsmithError:
    return HeadsmithError(
        f"headsmith cannot analyse this {model_type!r} model: {reason}. "
        "Use a decoder with ordinary attention, such as Pythia, GPT-2 or Llama."
    )


def affine(module: Any, device: torch.device) -> tuple[Tensor, Tensor]:
    """A projection in float32 as (W, b), with no copy made, applied as x @ W + b."""
    weight = stored(module.weight).to(device)
    weight = weight if isinstance(module, Conv1D) else weight.T
    bias = weight.new_zeros(weight.shape[1]) if module.bias is None else module.bias
    return as_float32(weight), bias.to(device, torch.float32)


def first_tensor(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A module's main input."""
    given = (*args, kwargs.get("hidden_states"), *kwargs.values())
    return next((x for x in given if isinstance(x, Tensor)), None)


def with_first_tensor(args: tuple[Any, ...], kwargs: dict[str, Any], new: Tensor) -> Any:
    old = first_tensor(args, kwargs)
    args = tuple(new if x is old else x for x in args)
    return args, {name: new if x is old else x for name, x in kwargs.items()}


def main_tensor(output: Any) -> Tensor:
    """Some modules return their output alone, and others as the first of a tuple."""
    tensor: Tensor = output[0] if isinstance(output, tuple | list) else output
    return tensor


def pattern_of(output: Any) -> Tensor | None:
    rest = output[1:] if isinstance(output, tuple | list) else ()
    return next((x for x in rest if isinstance(x, Tensor) and x.ndim == 4), None)
