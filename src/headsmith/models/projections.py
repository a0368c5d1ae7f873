"""Which columns of which matrices make a layer's queries, keys and values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headsmith.models.anatomy import Unexplained, affine
from headsmith.models.norms import LOUD, USUAL, Norm, agree, fit_norm, unless_identity
from headsmith.models.products import linear, product

_SHOWS = 0.5  # the correlation of a value with the column that it comes from, at the least


@dataclass(frozen=True)
class Columns:
    module: nn.Module
    columns: Tensor  # owner × d_head: a column of the module's output, or -1 for none
    latent: "Projection | None"  # what the module reads, if that is not the layer's input


@dataclass(frozen=True)
class Projection:
    """From what attention reads to one vector for each owner. Heads may share an owner."""

    terms: list[Columns]
    owners: list[int]  # of each head
    norm: Norm | None  # its gains are owner × 1 × d_head
    spans_owners: bool  # the norm is over all of them at once
    limit: float | None  # of each entry's size

    @property
    def count(self) -> int:
        return len(self.terms[0].columns)

    @property
    def size(self) -> int:
        return self.terms[0].columns.shape[1]

    @property
    def is_one_matrix(self) -> bool:
        return len(self.terms) == 1 and self.terms[0].latent is None

    def rows(self, owners: list[int]) -> list[tuple[Tensor, Tensor]]:
        """Each term's weights, as (owner, d_head) × its input, and its bias."""
        found = []
        for term in self.terms:
            columns = term.columns[owners].flatten()
            W, b = affine(term.module, columns.device)
            rows, bias = W.T[columns], b[columns]
            rows[columns < 0] = bias[columns < 0] = 0
            found.append((rows, bias))
        return found

    def linear(self, normed: Tensor, rows: list[tuple[Tensor, Tensor]]) -> Tensor:
        """… × position × width → … × owner × position × d_head"""
        first, *others = (
            linear(term.latent.whole(normed) if term.latent else normed, *weights)
            for term, weights in zip(self.terms, rows, strict=True)
        )
        return sum(others, first).unflatten(-1, (-1, self.size)).transpose(-3, -2)

    def every(self, normed: Tensor) -> Tensor:
        return self.linear(normed, self.rows(list(range(self.count))))

    def inverse_scale(self, normed: Tensor, own: Tensor) -> Tensor:
        assert self.norm is not None
        if not self.spans_owners:
            return self.norm.inverse_scale(own)
        return self.norm.inverse_scale(self.every(normed).transpose(-3, -2).flatten(-2)).unsqueeze(
            -3
        )

    def finished(self, normed: Tensor, own: Tensor, owners: list[int]) -> Tensor:
        if norm := self.norm:
            own = norm.centre(own) * self.inverse_scale(normed, own)
            own = own * norm.gain[owners] + norm.bias[owners]
        return own if self.limit is None else own.clamp(-self.limit, self.limit)

    def whole(self, normed: Tensor) -> Tensor:
        """Of a latent, which has one owner."""
        return self.finished(normed, self.every(normed), [0]).squeeze(-3)

    def folded(self, owner: int, sample: Tensor) -> Tensor:
        """d_head × width, with gains and centring folded in.

        A latent's norm keeps the mean scale that it has on `sample`.
        """
        parts = []
        for term, (rows, _) in zip(self.terms, self.rows([owner]), strict=True):
            if inner := term.latent:
                scale = inner.inverse_scale(sample, inner.every(sample)).mean() if inner.norm else 1
                rows = product(rows, inner.folded(0, sample)) * scale
            parts.append(rows)
        W = torch.stack(parts).sum(0)
        return (self.norm.centre(W.T) * self.norm.gain[owner]).T if self.norm else W


class Explainer:
    """Traces values that were seen inside attention back to the made-up outputs of its matrices."""

    def __init__(
        self,
        outputs: Mapping[nn.Module, Tensor],
        inputs: Mapping[nn.Module, Tensor],
        normed: Tensor,
        device: torch.device,
    ) -> None:
        self.modules, self.inputs, self.normed, self.device = list(outputs), inputs, normed, device
        self.values = torch.cat(list(outputs.values()), 1)
        self.starts = [0, *torch.tensor([x.shape[1] for x in outputs.values()]).cumsum(0).tolist()]
        self._units = _unit_columns(self.values)

    def __call__(self, seen: Tensor, what: str, saturates: bool = False) -> Projection:
        """`seen` is sample row × head × d_head."""
        best = product(_unit_columns(seen.flatten(1)).T, self._units).abs_().max(1)
        likeness, places = (x.view(seen.shape[1:]) for x in best)
        # A dimension whose gain is zero shows nothing, and is taken to lie with its neighbours.
        clearest, steps = likeness.argmax(1, keepdim=True), torch.arange(seen.shape[2])
        beside = (places.gather(1, clearest) + steps - clearest) % self.values.shape[1]
        by_head = list(map(tuple, torch.where(likeness < _SHOWS, beside, places).tolist()))
        distinct = list(dict.fromkeys(by_head))
        columns, own = torch.tensor(distinct), seen[:, list(map(by_head.index, distinct))]
        largest = own.abs().max()
        limit = float(largest) if (own[LOUD].abs() == largest).float().mean() > 0.25 else None
        rows = slice(LOUD.start if limit or saturates else None)
        x, y = self.values[:, columns][rows], own[rows]
        try:
            norm, spans = fit_norm(x, y, what), False
        except Unexplained:
            norm, spans = fit_norm(x.flatten(1), y.flatten(1), what), True
        if spans and norm.centred:
            raise Unexplained(f"{what} is centred over all heads")
        shape = (len(columns), 1, -1)
        norm = replace(norm, gain=norm.gain.view(shape), bias=norm.bias.view(shape))
        return Projection(
            terms=[
                self._term(module, torch.where(inside, columns - start, -1), what)
                for module, start, stop in zip(
                    self.modules, self.starts, self.starts[1:], strict=False
                )
                if (inside := (columns >= start) & (columns < stop)).any()
            ],
            owners=list(map(distinct.index, by_head)),
            norm=unless_identity(norm, self.device),
            spans_owners=spans,
            limit=None if saturates else limit,
        )

    def _term(self, module: nn.Module, columns: Tensor, what: str) -> Columns:
        x = self.inputs[module]
        direct = x.shape == self.normed.shape and agree(x, self.normed)
        return Columns(module, columns.to(self.device), None if direct else self(x[:, None], what))


def _unit_columns(values: Tensor) -> Tensor:
    return F.normalize(values[USUAL] - values[USUAL].mean(0), dim=0, eps=1e-30)
