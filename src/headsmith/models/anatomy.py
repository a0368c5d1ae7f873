"""Find a decoder's blocks, and in each the two hook points that all families share."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from headsmith.errors import HeadsmithError
from headsmith.models.products import as_float32, stored

_OUTPUT_PROJECTIONS = ("o_proj", "dense", "c_proj", "out_proj", "wo")


@dataclass(frozen=True)
class Layer:
    module: nn.Module
    attention: nn.Module  # returns the pattern
    output: nn.Module  # the output projection, whose input is z


def unsupported(model_type: str, reason: str) -> HeadsmithError:
    return HeadsmithError(
        f"headsmith cannot analyse this {model_type!r} model: {reason}. "
        "Use a decoder with ordinary attention, such as Pythia, GPT-2 or Llama."
    )


def locate_blocks(decoder: nn.Module, config: Any) -> tuple[nn.Module, list[Layer]]:
    """The module that holds the blocks, and the blocks in order."""
    depth = getattr(config, "num_hidden_layers", None)
    for holder in decoder.modules():
        for child in holder.children():
            if isinstance(child, nn.ModuleList) and len(child) == depth:
                blocks = [_block(module) for module in child]
                if found := [block for block in blocks if block]:
                    if len(found) < len(blocks):
                        raise unsupported(config.model_type, "some layers have no attention heads")
                    return holder, found
    raise unsupported(config.model_type, "no layers with attention heads were found in it")


def _block(module: nn.Module) -> Layer | None:
    for part in module.modules():
        if "Attention" in type(part).__name__ and (output := first_of(part, _OUTPUT_PROJECTIONS)):
            return Layer(module, part, output)
    return None


def first_of(module: nn.Module, names: tuple[str, ...]) -> nn.Module | None:
    children = dict(module.named_children())
    return next((children[name] for name in names if name in children), None)


def affine(module: Any, device: torch.device) -> tuple[Tensor, Tensor]:
    """A projection in float32 as (W, b), with no copy made, applied as x @ W + b."""
    weight = stored(module.weight).to(device)
    weight = weight if isinstance(module, Conv1D) else weight.T
    bias = weight.new_zeros(weight.shape[1]) if module.bias is None else module.bias
    return as_float32(weight), bias.to(device, torch.float32)


def main_tensor(output: Any) -> Tensor:
    """Some modules return their output alone, and others as the first of a tuple."""
    tensor: Tensor = output[0] if isinstance(output, tuple | list) else output
    return tensor
