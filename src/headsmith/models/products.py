"""Every large matrix product, by the fastest exact routine that the machine has.

A weight stays in the type that it is stored in, and is widened to float32 as it is used.
"""

import os
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
_LARGE = 1 << 21  # multiplications; below this, setting up oneDNN costs more than it saves
_SMALL_WEIGHT = 1 << 14  # entries
_WIDENED_AT_ONCE = 1 << 22  # entries: they stay in the cache, and the allocator reuses their memory
_TILE = 64  # columns of a product that the libraries work on together


@cache
def _onednn_is_faster() -> bool:
    """MKL, which torch uses by default, leaves AVX-512 unused on AMD's processors.

    This goes by the processor and not by a timing, so the last digits never change between runs.
    """
    inexact = any(os.environ.get(f"{name}_DEFAULT_FPMATH_MODE") for name in ("ONEDNN", "DNNL"))
    return (
        bool(torch.cpu.get_capabilities().get("sse4a"))  # only AMD has it
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and not inexact
    )


def uses_onednn(device: torch.device) -> bool:
    return device.type == "cpu" and bool(torch.backends.mkldnn.enabled) and _onednn_is_faster()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` in float32, whatever type `weight` is stored in."""
    if x.requires_grad and torch.is_grad_enabled():
        return F.linear(x, Stored(stored(weight)), bias)
    weight = stored(weight)
    if weight.dtype == torch.float32 or weight.numel() <= _WIDENED_AT_ONCE or not weight.is_cpu:
        return _multiply(x, weight.float(), bias)
    output = x.new_empty(*x.shape[:-1], len(weight))
    rows = _TILE * max(1, _WIDENED_AT_ONCE // (_TILE * weight.shape[1]))
    for start in range(0, len(weight), rows):
        part = slice(start, start + rows)
        output[..., part] = _multiply(x, weight[part].float(), None if bias is None else bias[part])
    return output


def product(x: Tensor, matrix: Tensor) -> Tensor:
    """x @ matrix"""
    return linear(x, stored(matrix).T)


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.numel() * len(weight) < _LARGE or not uses_onednn(x.device):
        return F.linear(x, weight, bias)
    if not (weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class Stored(Tensor):
    """A weight that looks like float32 to all code, and takes only the memory that it came in.

    Views of it stay as they are stored, a choice of rows is widened alone, and products go through
    `linear`. That happens beneath autograd, so it holds for gradients too.
    """

    kept: Tensor

    @staticmethod
    def __new__(cls, kept: Tensor) -> "Stored":
        weight = Tensor._make_wrapper_subclass(
            cls,
            kept.shape,
            strides=kept.stride(),
            storage_offset=kept.storage_offset(),
            dtype=torch.float32,
            device=kept.device,
        )
        weight.kept = kept
        return weight

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Layers' own two calls go straight to `linear`, and not three times through dispatch."""
        if func is F.linear and not kwargs and _is_plain(args[0]):
            return linear(*args)
        if func is torch.addmm and not kwargs and _is_plain(args[1]) and args[0].ndim == 1:
            return linear(args[1], stored(args[2]).T, args[0])
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, first, last = kwargs or {}, args[0], args[-1]
        if func.is_view:
            return tree_map_only(Tensor, cls, func(first.kept, *args[1:], **kwargs))
        if func in (aten.embedding.default, aten.index.Tensor) and isinstance(first, cls):
            return func(first.kept, *args[1:], **kwargs).float()
        if isinstance(last, cls) and not kwargs:
            if func is aten.mm.default:
                return linear(_widened(first), last.kept.T)
            if func is aten.addmm.default and first.ndim == 1:
                return linear(_widened(args[1]), last.kept.T, _widened(first))
            if func is aten.bmm.default and last.stride(0) == 0:  # one matrix for a whole batch
                return linear(_widened(first), last.kept[0].T)
        if func._schema.is_mutable and isinstance(first, cls):
            raise RuntimeError("The model writes to its own weights as it runs.")
        args, kwargs = tree_map_only(cls, _widened, (args, kwargs))
        return func(*args, **kwargs)


def stored(weight: Tensor) -> Tensor:
    """The plain tensor behind a weight."""
    return weight.kept if isinstance(weight, Stored) else weight


def as_float32(weight: Tensor) -> Tensor:
    """A matrix is wrapped. A vector, or a matrix too small to gain by that, is widened for good."""
    data = stored(weight).detach()
    small = data.ndim < 2 or data.numel() < _SMALL_WEIGHT
    return data.float() if small or data.dtype == torch.float64 else Stored(data)


def _widened(tensor: Tensor) -> Tensor:
    return stored(tensor).detach().float()


def _is_plain(x: Tensor) -> bool:
    return not (isinstance(x, Stored) or x.requires_grad)
