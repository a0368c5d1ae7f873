"""A family's own eager attention, a few queries at a time, so that no full pattern exists."""

import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

QUERIES, TRIAL_QUERIES = 128, 2  # at a time: in use, and while `checks` tries it
_HARMLESS = {"position_ids", "cache_position", "s_aux"}  # tensors that attention need not cut


def name_of(queries: int) -> str:
    return f"headsmith_{queries}_queries"


def _attend(
    queries: int,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    eager = sys.modules[type(module).__module__].eager_attention_forward
    if any(isinstance(x, Tensor) for name, x in kwargs.items() if name not in _HARMLESS):
        raise TypeError("It takes more than a mask, such as a sparse choice of keys.")
    outputs = []
    for start in range(0, query.shape[2], queries):
        stop = start + queries  # later keys are masked, so they are left out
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


for _queries in (QUERIES, TRIAL_QUERIES):
    AttentionInterface.register(name_of(_queries), partial(_attend, _queries))
    # Without a mask function under the same name the mask is None, and attention sees the future.
    AttentionMaskInterface.register(name_of(_queries), eager_mask)
