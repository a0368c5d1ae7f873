"""The linear algebra of a graft: read-outs of the stream, and identities between two of them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from headsmith.models.products import product

RIDGE = 0.3  # where a search for directions would otherwise seize on ones that it hardly saw
_LIGHT_RIDGE = 0.003


@dataclass(frozen=True)
class Affine:
    """x @ W + b"""

    W: Tensor
    b: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return product(x, self.W) + self.b

    def then(self, matrix: Tensor) -> "Affine":
        return Affine(self.W @ matrix, self.b @ matrix)

    def times(self, factor: float) -> "Affine":
        return Affine(factor * self.W, factor * self.b)

    def beside(self, other: "Affine") -> "Affine":
        return Affine(torch.cat([self.W, other.W], 1), torch.cat([self.b, other.b]))

    def without_bias(self, one: Tensor) -> "Affine":
        """The same map, with its bias read from a direction on which the stream is always 1."""
        return Affine(self.W + torch.outer(one, self.b), torch.zeros_like(self.b))


def ridged(second_moments: Tensor, ridge: float) -> Tensor:
    """`ridge` is a share of each variance. In float64 on the CPU, which has every solve."""
    moments = second_moments.cpu().double()
    diagonal = moments.diagonal()
    return moments + torch.diag(ridge * (diagonal + 1e-3 * diagonal.mean()) + 1e-12)


def solve(second_moments: Tensor, right: Tensor, ridge: float) -> Tensor:
    return torch.linalg.solve(ridged(second_moments, ridge), right.cpu().double()).float().to(right)


def covariance(a: Tensor, b: Tensor) -> Tensor:
    centred = b - b.mean(0)
    return product((centred if a is b else a - a.mean(0)).T, centred) / len(a)


class Background:
    """The rows that a read-out usually sees. Their covariance is costly, and is taken once."""

    def __init__(self, rows: Tensor) -> None:
        self.rows, self.mean, self.covariance = rows, rows.mean(0), covariance(rows, rows)

    def reading(self, targets: Tensor) -> Affine:
        """The read-out of the rows that comes nearest to `targets`."""
        W = solve(self.covariance, covariance(self.rows, targets), _LIGHT_RIDGE)
        return Affine(W, targets.mean(0) - self.mean @ W)

    def singling_out(self, row: Tensor) -> Affine:
        """One number, which is 1 for `row` and stays nearest to 0 for these."""
        apart = row - self.mean
        direction = solve(self.covariance, apart, RIDGE)
        W = direction[:, None] / (direction @ apart).clamp(min=1e-12)
        return Affine(W, -self.mean @ W)

    def whitening(self) -> Affine:
        variances, axes = torch.linalg.eigh(self.covariance.cpu().double())
        W = (axes / (variances + 0.01 * variances.mean() + 1e-30).sqrt()).float().to(self.rows)
        return Affine(W, -self.mean @ W)


def constant_direction(rows: Tensor) -> Tensor:
    """The direction along which every row is nearest to 1."""
    moments = rows.cpu().double()
    return solve(moments.T @ moments / len(rows), rows.mean(0), 1e-7)


def shared_code(
    queries: Tensor, keys: Tensor, background: Background, size: int, ridge: float
) -> Affine:
    """The `size` white read-outs of `keys` that the paired `queries` predict best (CCA)."""
    root = torch.linalg.cholesky(ridged(background.covariance, ridge))
    whiten = torch.linalg.inv(root).T
    _, _, right = torch.linalg.svd(whiten.T @ covariance(queries, keys).cpu().double() @ whiten)
    W = (
        torch.nn.functional.pad(whiten @ right[:size].T, (0, max(0, size - len(right))))
        .float()
        .to(keys)
    )
    return Affine(W, -background.mean @ W)


def identity_with(
    key: Affine, queries: Tensor, keys: Tensor, background: Background, ridge: float
) -> Affine:
    """The query that reads the same white code as `key`. Paired rows score 1, and others 0."""
    codes, usual = key(keys), key(background.rows)
    predicted = solve(background.covariance, covariance(queries, codes), ridge)
    W = solve(covariance(usual, usual), predicted.T, ridge).T
    W = W / covariance(product(queries, W), codes).trace().clamp(min=1e-6)
    return Affine(W, -background.mean @ W)
