"""LayerNorm and RMSNorm in one form, whichever way a family stores them."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Norm:
    gain: Tensor
    bias: Tensor
    centred: bool
    eps: float

    def standardise(self, x: Tensor) -> Tensor:
        if self.centred:
            return F.layer_norm(x, x.shape[-1:], eps=self.eps)
        return x * self.inverse_scale(x)

    def __call__(self, x: Tensor) -> Tensor:
        if self.centred and self.gain.ndim == 1:
            return F.layer_norm(x, x.shape[-1:], self.gain, self.bias, self.eps)
        return torch.addcmul(self.bias, self.standardise(x), self.gain)

    def centre(self, x: Tensor) -> Tensor:
        return x - x.mean(-1, keepdim=True) if self.centred else x

    def inverse_scale(self, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(self.centre(x), dim=-1, keepdim=True)
        return torch.rsqrt(length.square() / x.shape[-1] + self.eps)

    def fold(self, directions: Tensor) -> Tensor:
        """Rows that read from the standardised input what `directions` read from the output."""
        return self.centre(directions * self.gain)


def measure_norm(module: nn.Module, shape: tuple[int, ...], device: torch.device) -> Norm:
    """Read a norm's parameters off its behaviour: some store gain - 1, and some store nothing."""
    home = next(module.parameters(), torch.empty(0, device=device)).device

    def respond(x: Tensor) -> Tensor:
        parameters = {name: value.float() for name, value in module.named_parameters()}
        output: Tensor = torch.func.functional_call(module, parameters, x.expand(shape).to(home))
        return output.to(device)

    loud = 2.0**20  # drowns the norm's epsilon
    signs = (torch.arange(shape[-1], device=device) % 2 * 2 - 1).float()
    signs = (signs - signs.mean()) / signs.std(correction=0)
    bias = respond(torch.zeros_like(signs))
    gain = (respond(loud * signs) - bias) / signs
    centred = bool((respond(torch.ones_like(signs)) - bias).abs().max() < 0.1 * gain.abs().max())
    stated = (
        getattr(part, name, None)
        for part in module.modules()
        for name in ("eps", "variance_epsilon")
    )
    eps = next((value for value in stated if value is not None), 1e-5)
    return Norm(gain[0], bias[0], centred, eps)
