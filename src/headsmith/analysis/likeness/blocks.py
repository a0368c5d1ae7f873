"""The toy's three blocks, as subspaces of a real residual stream.

A block is the span of the directions in which one factor (the token, its predecessor or the
position) accounts for most of the stream's variance. Only one factor can hold a majority in any
direction, so blocks never intersect, though they need not be orthogonal.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations

import torch
from torch import Tensor

from headsmith.analysis.likeness.contexts import FACTORS, Contexts
from headsmith.handmade import matrices
from headsmith.handmade.toy import Toy
from headsmith.heads import Head
from headsmith.models.attention import INPUTS
from headsmith.models.paths import Paths
from headsmith.models.products import product
from headsmith.results.likeness import Overlap, Shares, Subspace, Subspaces

_MAJORITY = 0.5
_SILENT = 1e-3  # of the mean variance: below it, a direction holds only rounding error


def find_blocks(
    paths: Paths, contexts: Contexts, layer: int, heads: list[Head]
) -> tuple[Subspaces, dict[str, Tensor]]:
    """In the stream entering `layer`. The bases are orthonormal columns, on the CPU."""
    stream = paths.attention(layer).standardised(contexts.streams[layer])[:, 1:]
    learned = paths.model.layout.adds_positions
    found = dict(_subspaces(contexts, stream, FACTORS if learned else FACTORS[:2]))
    bases = {name: basis for name, (_, basis) in found.items()}
    width = paths.model.width
    joint = torch.linalg.qr(torch.cat(list(bases.values()), 1)).Q
    blocks = Subspaces(
        layer=layer,
        width=width,
        blocks={name: block for name, (block, _) in found.items()},
        no_positions=None if learned else "Positions enter through attention, not the stream.",
        overlaps=list(_overlaps(bases, width)),
        chance=_shares(torch.eye(width, device="cpu"), bases, joint),
        tables={
            str(head): {name: _shares(W, bases, joint) for name, W in _weights(paths, head).items()}
            for head in heads
        },
        toy=_toy_tables(),
    )
    return blocks, bases


def _subspaces(
    contexts: Contexts, stream: Tensor, factors: tuple[str, ...]
) -> Iterator[tuple[str, tuple[Subspace, Tensor]]]:
    cut = 3 * len(stream) // 4
    seen, unseen = slice(cut), slice(cut, None)
    fit = contexts.fit(stream, seen)
    training, held_out = (stream[rows].flatten(0, 1) - fit.mean for rows in (seen, unseen))
    for name, classes in contexts.classes(seen).items():
        training.addcmul_(fit.parts[name][classes], (classes >= 0)[:, None].float(), value=-1)
    # The factors are independent, so their chance correlations in this sample are left out.
    total = reduce(
        torch.add, (product(x.T, x) / len(x) for x in (training, *fit.parts.values()))
    ).cpu()
    del training
    held_out = held_out.cpu()
    for name in factors:
        part, classes = fit.parts[name].cpu(), contexts.classes(unseen)[name].cpu()
        samples, classes = held_out[classes >= 0], classes[classes >= 0]
        lead, directions = torch.linalg.eigh(
            (product(part.T, part) / len(part) - _MAJORITY * total).double()
        )
        basis = directions[:, lead > _SILENT * total.diagonal().mean()].float()
        del directions
        # Chance alone gives a few directions a majority where they were fitted, but not here.
        error = product(samples - part[classes], basis).square().mean(0)
        basis = basis[:, error <= (1 - _MAJORITY) * product(samples, basis).square().mean(0)]
        yield (
            name,
            (_readability(part @ basis, samples @ basis, classes, basis.T @ total @ basis), basis),
        )


def _readability(centres: Tensor, samples: Tensor, classes: Tensor, covariance: Tensor) -> Subspace:
    """Read each unseen sample as the class whose centre is nearest, once whitened."""
    size, chance = centres.shape[1], 1 / len(centres)
    if size == 0:
        return Subspace(dimensions=0, explained=None, accuracy=None, chance=chance)
    variances, axes = torch.linalg.eigh(covariance.double())
    whiten = (axes * variances.rsqrt()).float()
    nearest = torch.cdist(samples @ whiten, centres @ whiten).argmin(1)
    return Subspace(
        dimensions=size,
        explained=float(1 - (samples - centres[classes]).square().sum() / samples.square().sum()),
        accuracy=float((nearest == classes).float().mean()),
        chance=chance,
    )


def _overlaps(bases: dict[str, Tensor], width: int) -> Iterator[Overlap]:
    for (first, a), (second, b) in combinations(bases.items(), 2):
        if a.shape[1] and b.shape[1]:
            cosines = torch.linalg.svdvals(a.T @ b).clamp(max=1)
            yield Overlap(
                blocks=(first, second),
                smallest_angle=float(cosines.max().acos().rad2deg()),
                overlap=float(cosines.square().mean()),
                chance=max(a.shape[1], b.shape[1]) / width,
            )


def _weights(paths: Paths, head: Head) -> dict[str, Tensor]:
    """Each as width × d_head, with the norms folded in."""
    attention = paths.attention(head.layer)
    weights = {f"W_{kind[0].upper()}": attention.folded(kind, head.number) for kind in INPUTS}
    written = paths.writer(head)
    weights["W_O"] = (attention.norm.centre(written) if attention.norm else written).T
    return {name: W.cpu() for name, W in weights.items()}


def _shares(W: Tensor, bases: dict[str, Tensor], joint: Tensor) -> Shares:
    total = float(W.square().sum())

    def within(basis: Tensor) -> float:
        return float((basis.T @ W).square().sum()) / total if total else 0.0

    shares = {name: within(basis) for name, basis in bases.items()}
    return {**shares, "elsewhere": max(0.0, 1 - within(joint)) if total else 0.0}


def _toy_tables() -> dict[str, dict[str, Shares]]:
    toy = Toy.read("induction")
    blocks = matrices.Blocks(toy, "ab", 3)
    bases = {name: torch.from_numpy(blocks.read(name)) for name in FACTORS}
    joint = torch.cat(list(bases.values()), 1)
    heads = {head.name.replace(" ", "_"): blocks.matrices(head) for (head,) in toy.layers}
    return {
        role: {
            name: _shares(torch.from_numpy(W.T if name == "W_O" else W), bases, joint)
            for name, W in vars(head).items()
        }
        for role, head in heads.items()
    }
