"""The classical weight-only scores: composition, and OV eigenvalue positivity."""

import torch
from torch import Tensor

from headsmith.heads import Head, by_layer
from headsmith.models.attention import INPUTS
from headsmith.models.paths import Paths
from headsmith.models.products import linear, product
from headsmith.results.likeness import Composition

_ROWS = 2000  # of the vocabulary at a time


def _size(left: Tensor, right: Tensor) -> Tensor:
    """The Frobenius norm of left @ right.T, which is never formed."""
    return ((left.T @ left) * (right.T @ right)).sum().clamp(min=0).sqrt()


def _ov(paths: Paths, head: Head) -> tuple[Tensor, Tensor]:
    attention, written = paths.attention(head.layer), paths.writer(head)
    written = attention.norm.centre(written) if attention.norm else written
    return attention.folded("value", head.number), written.T


def composition(paths: Paths, source: Head, target: Head) -> Composition:
    """‖AB‖ / (‖A‖ ‖B‖), with A the source's OV and B the target's QK, its transpose, or its OV."""
    reads, writes = _ov(paths, source)
    query, key = (paths.attention(target.layer).folded(kind, target.number) for kind in INPUTS[:2])
    scores = {}
    for kind, (near, far) in zip(
        INPUTS, ((query, key), (key, query), _ov(paths, target)), strict=True
    ):
        sizes = _size(reads, writes) * _size(near, far)
        scores[kind] = float(_size(reads @ (writes.T @ near), far) / sizes) if sizes else 0.0
    return Composition(**scores)


def eigenvalue_positivity(paths: Paths, heads: list[Head]) -> dict[str, float]:
    """Σλ / Σ|λ| of W_E W_V W_O W_U, whose non-zero eigenvalues are those of a d_head square."""
    model = paths.model
    unembedding = model.unembedding
    round_trip = torch.zeros(model.width, unembedding.weight.shape[1])
    for ids in torch.arange(model.vocabulary.size).split(_ROWS):
        rows = unembedding.weight[ids.to(unembedding.weight.device)].sub_(unembedding.mean_row)
        round_trip += product(paths.embed(ids).T, rows.to(model.device))
    round_trip, positivity = paths.fold_unembedding(round_trip), []
    for layer, numbers in by_layer(heads).items():
        reads, writes = map(
            torch.stack, zip(*(_ov(paths, Head(layer, n)) for n in numbers), strict=True)
        )
        values = torch.linalg.eigvals((linear(writes.mT, round_trip) @ reads).cpu())
        positivity += (values.sum(1).real / values.abs().sum(1)).nan_to_num(0.0).tolist()
    return dict(zip(map(str, sorted(heads)), positivity, strict=True))
