"""LayerNorm, RMSNorm and plain gains in one form, read off their behaviour."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from headsmith.models.anatomy import Unexplained

# Sample rows come in three sizes: to fit on, to show a norm's epsilon, and to show any limit.
ROWS, USUAL, QUIET, LOUD = 64, slice(56), slice(56, 60), slice(60, None)
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Norm:
    gain: Tensor
    bias: Tensor
    centred: bool
    eps: float | None  # none for a gain alone, which standardises nothing

    def standardise(self, x: Tensor) -> Tensor:
        if self.eps is None:
            return x
        if self.centred:
            return F.layer_norm(x, x.shape[-1:], eps=self.eps)
        return x * self.inverse_scale(x)

    def __call__(self, x: Tensor) -> Tensor:
        if self.centred and self.eps is not None and self.gain.ndim == 1:
            return F.layer_norm(x, x.shape[-1:], self.gain, self.bias, self.eps)
        return torch.addcmul(self.bias, self.standardise(x), self.gain)

    def centre(self, x: Tensor) -> Tensor:
        return x - x.mean(-1, keepdim=True) if self.centred else x

    def inverse_scale(self, x: Tensor) -> Tensor:
        if self.eps is None:
            return torch.ones_like(x[..., :1])
        length = torch.linalg.vector_norm(self.centre(x), dim=-1, keepdim=True)
        return torch.rsqrt(length.square() / x.shape[-1] + self.eps)

    def fold(self, directions: Tensor) -> Tensor:
        """Rows that read from the standardised input what `directions` read from the output."""
        return self.centre(directions * self.gain)

    @property
    def factor(self) -> float | None:
        """If all that it does is multiply by one number."""
        first = float(self.gain.flatten()[0])
        even = (
            self.eps is None
            and not self.bias.any()
            and (self.gain - first).abs().max() <= 1e-5 * abs(first)
        )
        return float(f"{self.gain.double().mean():.7g}") if even else None

    def unbiased(self) -> "Norm":
        return replace(self, bias=torch.zeros_like(self.bias))

    def to(self, device: torch.device) -> "Norm":
        gain, bias = (x.to(device, torch.float32) for x in (self.gain, self.bias))
        return replace(self, gain=gain, bias=bias)


def unless_identity(norm: Norm, device: torch.device) -> Norm | None:
    return None if abs((norm.factor or 0) - 1) < 1e-5 else norm.to(device)


def sample_rows(width: int, seed: int) -> Tensor:
    rows = torch.randn(ROWS, width, generator=torch.Generator().manual_seed(seed), device="cpu")
    for which, size in ((USUAL, 0.25), (QUIET, 2.0**-9), (LOUD, 64.0)):
        rows[which] *= size
    return rows


def agree(got: Tensor, wanted: Tensor) -> bool:
    """Row by row, and a quiet row to within what the usual ones round to."""
    errors, sizes = (x.flatten(1).norm(dim=1) for x in (got - wanted, wanted))
    return bool((errors <= _TOLERANCE * (sizes + 0.01 * sizes[USUAL].mean()) + 1e-9).all())


def fit_norm(x: Tensor, y: Tensor, what: str) -> Norm:
    """The simplest that takes the sample rows `x` to `y`, along their last axis."""
    x, y = x.cpu().double(), y.cpu().double()
    for centred, eps in ((False, None), (False, 0.0), (True, 0.0)):
        norm = _with_gains(x, y, centred, eps)
        for _ in range(0 if eps is None else 3):
            norm = _with_gains(x, y, centred, _epsilon(norm, x[QUIET], y[QUIET]))
        if agree(norm(x), y):
            return norm
    raise Unexplained(f"{what} is neither a gain nor a usual norm")


def _with_gains(x: Tensor, y: Tensor, centred: bool, eps: float | None) -> Norm:
    inputs, outputs = Norm(x, x, centred, eps).standardise(x[USUAL]), y[USUAL]
    spread = inputs - inputs.mean(0)
    gain = (spread * outputs).sum(0) / spread.square().sum(0)
    bias = (outputs - gain * inputs).mean(0)
    return Norm(gain, bias * (bias.abs() > 1e-6 * outputs.abs().mean(0)), centred, eps)


def _epsilon(norm: Norm, x: Tensor, y: Tensor) -> float:
    x = norm.centre(x)
    scaled = x * norm.gain
    inverse = ((y - norm.bias) * scaled).sum(-1) / scaled.square().sum(-1)
    return float(f"{max(0, (inverse**-2 - x.square().mean(-1)).nan_to_num().median()):.3g}")
