"""What is changed in a transformers model before it is used. None of it changes its function."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from headsmith.models.products import as_float32

_SLOPE, _CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


class _TanhGelu(nn.Module):
    """GPT-2's activation as x × sigmoid(…), which processors take in under half the time."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or x.dtype != torch.float32:
            return nn.functional.gelu(x, approximate="tanh")
        return (
            torch.addcmul(x.new_tensor(_SLOPE), x, x, value=_SLOPE * _CUBIC)
            .mul_(x)
            .sigmoid_()
            .mul_(x)
        )


def adjusted(network: Any, precision: torch.dtype) -> Any:
    network.eval().requires_grad_(False)
    if precision == torch.float32:
        _restore_buffers(network)
        replace_weights(network, as_float32)
    config = network.config.get_text_config()
    config.output_attentions = config.output_hidden_states = False
    config._experts_implementation = "eager"  # the others take every expert's weights at once
    for path, part in list(network.named_modules()):
        if isinstance(part, NewGELUActivation):
            network.set_submodule(path, _TanhGelu())
        if getattr(part, "slow_but_exact", False) and part.pretraining_tp > 1:
            # This path of bloom's bypasses the projection's hook, and leaves out its bias.
            part.slow_but_exact = config.slow_but_exact = False
            dense = part.dense if hasattr(part, "dense") else part.dense_4h_to_h
            dense.bias = nn.Parameter(torch.zeros_like(dense.bias), requires_grad=False)
        if type(part).__name__ == "FalconAttention":
            part.register_forward_pre_hook(_alibi_once, with_kwargs=True)
    return network


def replace_weights(network: nn.Module, change: Callable[[Tensor], Tensor]) -> None:
    """Tied weights stay tied."""
    new = {old: nn.Parameter(change(old), requires_grad=False) for old in network.parameters()}
    for part in network.modules():
        for name, old in list(part.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(part, name, new[old])


def _restore_buffers(network: Any) -> None:
    """A half-precision model also rounds its constants, such as rotary frequencies."""
    buffers = dict(network.named_buffers(remove_duplicate=False))
    rounded = {n: x for n, x in buffers.items() if x.dtype in (torch.float16, torch.bfloat16)}
    if not rounded:
        return

    def put(holder: nn.Module, name: str, buffer: Tensor) -> None:
        path, _, last = name.rpartition(".")
        setattr(holder.get_submodule(path), last, buffer)

    with torch.device("meta"):
        fresh = type(network)(copy.deepcopy(network.config))
    known = dict(fresh.named_buffers(remove_duplicate=False))
    for name in rounded.keys() & known.keys():
        put(fresh, name, torch.zeros(known[name].shape))
    fresh.initialize_weights()  # as transformers does after loading; the weights are on no device
    for name, buffer in rounded.items():
        exact = (fresh.get_buffer(name) if name in known else buffer).to(buffer.device)
        unedited = exact.shape == buffer.shape and torch.equal(exact.to(buffer), buffer)
        put(network, name, (exact if unedited else buffer).float())


def _alibi_once(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Some versions of falcon add ALiBi both in the mask and in eager attention."""
    alibi = kwargs.get("alibi")
    return args, kwargs if alibi is None else {**kwargs, "alibi": torch.zeros_like(alibi)}
