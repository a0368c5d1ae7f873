"""The copy against the whole vocabulary: of trained heads, and of one that is fitted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from headsmith.models.model import Model
from headsmith.models.products import linear, product
from headsmith.results.likeness import Misses

_RIDGE = 0.3  # of the mean variance. From 0.1 to 0.3 the fit is about as good
_EXAMPLES = 6
_STEM = 4  # letters
_NEAR = 0.99  # of pairs of compared tokens, whose unembeddings are further apart than related ones


class Copier(NamedTuple):
    """A head's logits are values @ writer.T @ unembedding.T."""

    values: Tensor  # token × d_head
    writer: Tensor  # the unembedding's width × d_head

    def among(self, model: Model, ids: np.ndarray) -> Tensor:
        """Rows are the token attended to, and columns the logits of `ids`, less their mean."""
        rows = unembedding_of(model, ids)
        return linear(self.values, product(rows - rows.mean(0), self.writer))

    def scaled(self, attention: float) -> "Copier":
        return Copier(self.values * attention, self.writer)


def unembedding_of(model: Model, ids: np.ndarray) -> Tensor:
    return model.unembedding.weight[ids].to(model.device, torch.float32)


class Contest(NamedTuple):
    """Whether each token's own logit beats every other's."""

    alone: np.ndarray  # head × token
    together: np.ndarray  # the same, for the sum of the first 1, 2, 3… heads


def contest(model: Model, copiers: Sequence[Copier], ids: np.ndarray) -> Contest:
    """`ids` are the tokens of the copiers' rows. The logits are never held whole."""
    rows, targets = unembedding_of(model, ids), model.tensor(ids)
    right = torch.stack([(c.values * product(rows, c.writer)).sum(1) for c in copiers])
    alone, together = (torch.full_like(right, -torch.inf) for _ in range(2))
    writers, start = torch.cat([copier.writer for copier in copiers], 1).T.contiguous(), 0
    for block in model.unembedding.blocks:
        columns = linear(writers.to(block.device), block).to(model.device)
        own = torch.nonzero((targets >= start) & (targets < start + len(block)))[:, 0]
        total = None
        for n, (copier, part) in enumerate(zip(copiers, columns.chunk(len(copiers)), strict=True)):
            logits = product(copier.values, part)
            logits[own, targets[own] - start] = -torch.inf
            alone[n] = torch.maximum(alone[n], logits.amax(1))
            total = logits if total is None else total.add_(logits)
            together[n] = torch.maximum(together[n], total.amax(1))
        start += len(block)
    return Contest((right > alone).cpu().numpy(), (right.cumsum(0) > together).cpu().numpy())


def joined(copiers: Sequence[Copier]) -> Copier:
    """Their sum, as one wider head."""
    return Copier(*(torch.cat(parts, 1) for parts in zip(*copiers, strict=True)))


def misses(model: Model, copier: Copier, ids: np.ndarray, won: np.ndarray) -> dict[str, Misses]:
    """What is raised most in place of the right token, by how the two are related."""
    if won.all():
        return {}
    written = linear(copier.values[model.tensor(~won)], copier.writer)
    blocks = model.unembedding.blocks
    tops, places = zip(*(linear(written.to(b.device), b).max(1) for b in blocks), strict=True)
    block = torch.stack(tops).argmax(0, keepdim=True)
    raised = (block * len(blocks[0]) + torch.stack(places).gather(0, block))[0].cpu().numpy()
    mean = model.unembedding.mean_row.to(model.device)
    own, other = (
        torch.nn.functional.normalize(unembedding_of(model, x) - mean) for x in (ids, raised)
    )
    near = np.quantile(linear(own, own).cpu().numpy()[~np.eye(len(ids), dtype=bool)], _NEAR)
    cosines = (own[model.tensor(~won)] * other).sum(1).tolist()
    labels = map(model.vocabulary.separate_labels, (ids[~won], raised))
    found: dict[str, list[tuple[str, str]]] = {}
    for wanted, got, cosine in zip(*labels, cosines, strict=True):
        a, b = wanted.strip().casefold(), got.strip().casefold()
        size = max(3, min(_STEM, len(a), len(b)))
        related = (
            "same stem" if a[:size] == b[:size] else "related" if cosine > near else "unrelated"
        )
        found.setdefault("case or spacing" if a == b else related, []).append((wanted, got))
    return {
        kind: Misses(share=len(pairs) / len(raised), examples=pairs[:: -(-len(pairs) // _EXAMPLES)])
        for kind, pairs in sorted(found.items(), key=lambda item: -len(item[1]))
    }


def fitted_copy(inputs: Tensor, targets: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """V and O, each as width × `size`: the leading canonical directions of two centred samples."""

    def root(x: Tensor) -> Tensor:
        covariance = (product(x.T, x) / len(x)).cpu().double()
        ridge = _RIDGE * covariance.diagonal().mean().clamp(min=1e-30)
        return torch.linalg.cholesky(covariance + ridge * torch.eye(len(covariance), device="cpu"))

    solve, left, right = torch.linalg.solve_triangular, root(inputs), root(targets)
    cross = (product(inputs.T, targets) / len(inputs)).cpu().double()
    whitened = solve(right, solve(left, cross, upper=False).T, upper=False).float()
    reads = torch.linalg.eigh(product(whitened.T, whitened)).eigenvectors[:, -size:]
    writes = torch.nn.functional.normalize(whitened @ reads, dim=0)
    V, O = (solve(r.T, x.double(), upper=True) for r, x in ((left, reads), (right, writes)))  # noqa: E741
    return V.float().to(inputs.device), O.float().to(inputs.device)
