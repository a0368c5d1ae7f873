"""A family's own eager attention, a few queries at a time, so that no full pattern exists."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

NAME = "headsmith_chunked"
QUERIES = 128
_SAME_FOR_ALL = {
    "module",
    "query",
    "key",
    "value",
    "attention_mask",
    "scaling",
    "dropout",
    "softcap",
    "kwargs",
    "_kwargs",
}


def eager_function(attention: nn.Module) -> Callable[..., tuple[Tensor, Tensor]] | None:
    return getattr(sys.modules[type(attention).__module__], "eager_attention_forward", None)


def can_chunk(attention: nn.Module) -> bool:
    """Not if it takes anything with a row for each query, other than the mask."""
    eager = eager_function(attention)
    return eager is not None and inspect.signature(eager).parameters.keys() <= _SAME_FOR_ALL


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **kwargs: Any
) -> tuple[Tensor, None]:
    eager = eager_function(module)
    assert eager is not None
    outputs = []
    for start in range(0, query.shape[2], QUERIES):
        stop = start + QUERIES  # later keys are masked, so they are left out
        output, pattern = eager(
            module,
            query[:, :, start:stop],
            key[:, :, :stop],
            value[:, :, :stop],
            attention_mask[:, :, start:stop, :stop],
            **kwargs,
        )
        outputs.append(output)
        if watch := getattr(module, "headsmith_watch", None):
            watch(start, pattern)
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(NAME, _attend)
# Without a mask function under the same name the mask is None, and attention sees the future.
AttentionMaskInterface.register(NAME, eager_mask)
