"""Run one block on made-up values, to see how it is built whatever its weights may be."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from headsmith.models.anatomy import Anatomy, with_first_tensor
from headsmith.models.running import Hooked

_PRODUCTS = {"matmul", "__matmul__", "bmm", "baddbmm"}
_WEIGHTED = {*_PRODUCTS, "linear", "addmm", "mm", "einsum"}


class Probe(Hooked):
    """A pass that reaches one block with `stream`, in float32, and skips those before it."""

    def __init__(self, anatomy: Anatomy, layer: int, stream: Tensor) -> None:
        super().__init__(anatomy)
        self.layer, self.stream, self.operations = layer, stream, Operations()
        self.callback(vars(self.operations).clear)  # or its callbacks would keep the model alive

    def made_up(self, module: nn.Module, values: Tensor) -> None:
        """The module returns these, one row for each sequence, at every position."""

        def forward(x: Tensor) -> Tensor:
            every = values.to(x.device)[:, None].expand(-1, self.stream.shape[1], -1)
            return every.reshape(*x.shape[:-1], -1).clone()

        self.set(module, "forward", forward)

    def run(self, in_chunks: bool = False) -> Any:
        blocks, device = self.anatomy.blocks, self.anatomy.embedding.weight.device
        stream = self.stream.to(
            next(blocks[min(self.layer, len(blocks) - 1)].module.parameters()).device
        )
        for block in blocks[: self.layer]:
            self.answer(block.module, block.returning(stream))
        for block in blocks[self.layer : self.layer + 1]:
            self.enter_context(
                block.module.register_forward_pre_hook(
                    lambda _, *given: with_first_tensor(given[0], given[1], stream.clone()),
                    with_kwargs=True,
                    prepend=True,
                )
            )
        reached = blocks[min(self.layer, len(blocks) - 1)].module
        self.before(reached, lambda _: self.enter_context(self.operations))
        return self.forward(
            torch.ones(stream.shape[:2], dtype=torch.long, device=device), in_chunks
        )


class Operations(TorchFunctionMode):
    """Sees the products and the softmax inside attention, which no family exposes alike."""

    def __init__(self) -> None:
        super().__init__()
        self.on_product: Callable[[Tensor, Tensor], Tensor] = lambda left, _: left  # gives its left
        self.on_softmax: Callable[[Tensor], object] = lambda _: None
        self.silent = False  # every product with weights gives zero

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if any(getattr(x, "dtype", None) in _HALF for x in (*args, *kwargs.values())):
            args, kwargs = tree_map_only(Tensor, _widened, (args, kwargs))
        if self.silent and func is F.linear:
            return args[0].new_zeros(*args[0].shape[:-1], len(args[1]))
        if self.silent and name in _WEIGHTED:
            return torch.zeros_like(func(*args, **kwargs))
        if name == "softmax":
            self.on_softmax(args[0])
        elif name in _PRODUCTS and "batch1" in kwargs:
            kwargs = kwargs | {"batch1": self.on_product(kwargs["batch1"], kwargs["batch2"])}
        elif name in _PRODUCTS:
            args = (*args[:-2], self.on_product(*args[-2:]), args[-1])
        return func(*args, **kwargs)


_HALF = (torch.float16, torch.bfloat16)


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in _HALF else x
