"""Rewrite one head's W_Q or W_K, in a copy of the model."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from headsmith.models.attention import Attention
from headsmith.models.products import as_float32, stored
from headsmith.results.circuit import Input


def has_bias(attention: Attention, kind: Input) -> bool:
    return attention.storage(kind, 0)[0].bias is not None


def rewrite(attention: Attention, kind: Input, number: int, W: Tensor, b: Tensor) -> None:
    """The weights may share memory with the caller's, so they are replaced and never changed."""
    module: Any
    module, columns = attention.storage(kind, number)
    weight = stored(module.weight).detach().to(torch.float32, copy=True)
    (weight if isinstance(module, Conv1D) else weight.T)[:, columns] = W.to(weight)
    module.weight = nn.Parameter(as_float32(weight), requires_grad=False)
    if module.bias is not None:
        bias = module.bias.detach().clone()
        bias[columns] = b.to(bias)
        module.bias = nn.Parameter(bias, requires_grad=False)
