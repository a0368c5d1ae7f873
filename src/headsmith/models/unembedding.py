"""From final hidden states to logits, and to the loss without ever holding all the logits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from headsmith.models.products import as_float32, linear, stored

# Of the vocabulary at a time. The logits stay in the cache, where a power of two would collide.
_COLUMNS = 2000
_CAPS = ("final_logit_softcapping", "logits_soft_cap")


@dataclass(frozen=True)
class Unembedding:
    weight: Tensor  # vocabulary × width
    bias: Tensor | None
    scale: float
    cap: float | None

    @classmethod
    def of(cls, head: Any, config: Any, raw: Tensor, logits: Tensor) -> "Unembedding":
        """`raw` is what `head` returned in a pass, and `logits` what the model made of it."""
        cap = next(filter(None, (getattr(config, name, None) for name in _CAPS)), None)
        raw, logits = (
            x[..., : min(_COLUMNS, logits.shape[-1])].cpu().double() for x in (raw, logits)
        )
        clear = (raw != 0) & (logits.abs() < 0.9 * (cap or torch.inf))
        logits = cap * torch.atanh(logits / cap) if cap else logits
        scale = float((logits / raw)[clear].median()) if clear.any() else 1.0
        return cls(as_float32(head.weight), getattr(head, "bias", None), float(f"{scale:.6g}"), cap)

    @cached_property
    def mean_row(self) -> Tensor:
        """Adding the same to every logit changes nothing, so this part of a row does no work."""
        parts = (rows.float().sum(0) for rows in self.blocks)
        return torch.stack(list(parts)).sum(0) / len(self.weight)

    @cached_property
    def blocks(self) -> tuple[Tensor, ...]:
        return stored(self.weight).split(_COLUMNS)

    def logits(self, hidden: Tensor, block: int | None = None) -> Tensor:
        """Of one block of the vocabulary, or of all of it."""
        weight = self.weight if block is None else self.blocks[block]
        start = (block or 0) * _COLUMNS
        bias = None if self.bias is None else self.bias[start : start + len(weight)].float()
        logits = linear(hidden.to(weight.device).float(), weight, bias)
        if self.scale != 1:
            logits = logits * self.scale
        return logits if self.cap is None else self.cap * torch.tanh(logits / self.cap)

    def judge(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each target's loss in nats, and whether it beats every other token outright."""
        flat, wanted = hidden.flatten(0, -2), targets.flatten().to(self.weight.device)
        right = torch.zeros(len(flat), device=wanted.device)
        best = total = torch.full_like(right, -torch.inf)  # over the other tokens so far
        for block, start in enumerate(range(0, len(self.weight), _COLUMNS)):
            logits = self.logits(flat, block)
            rows = torch.nonzero((wanted >= start) & (wanted < start + _COLUMNS))[:, 0]
            cells = (rows, wanted[rows] - start)
            right[rows] = logits[cells]
            logits[cells] = torch.finfo(logits.dtype).min
            top = logits.detach().amax(-1, keepdim=True)
            best = torch.maximum(best, top[:, 0])
            # The floor keeps exp() clear of denormal numbers, on which processors crawl.
            shifted = logits.sub_(top).clamp_(min=-60).exp_().sum(-1).log()
            total = torch.logaddexp(total, top[:, 0] + shifted)
        loss, wins = F.softplus(total - right), right.detach() > best
        return loss.view(targets.shape), wins.view(targets.shape)
