"""The shift: where a previous-token head would attend if it knew only positions."""

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.likeness.arrays import excerpt
from headsmith.analysis.likeness.contexts import Contexts
from headsmith.heads import Head
from headsmith.models.attention import INPUTS, Attention
from headsmith.results.likeness import EXCERPT, Frequency, Shift

_OFFSETS = 16
_MASKED = -1e30  # attention in chunks hides some of the keys at every offset
_BY_CONTENT = 0.5  # position alone gives less than this share of the real attention one back


def shift(contexts: Contexts, head: Head) -> tuple[Shift, Tensor]:
    attention, numbers = contexts.attention(head.layer), [head.number]
    normed = attention.normed(contexts.streams[head.layer])
    queries, keys = (attention.project(kind, normed, numbers) for kind in INPUTS[:2])
    by_position = _position_part(contexts, torch.cat([queries, keys], -1)[:, 0])
    mean_queries, mean_keys = by_position[None, None].chunk(2, -1)
    real, positional = (
        attention.scores(attention.rotate("query", q), attention.rotate("key", k), numbers)
        for q, k in ((queries, keys), (mean_queries, mean_keys))
    )
    pattern, matrix = (attention.softmax(scores, numbers) for scores in (real, positional))
    score, pattern_score = (float(p.diagonal(-1, 2, 3).mean()) for p in (matrix, pattern))
    offsets = min(_OFFSETS, len(by_position) - 1, attention.model.window(head.layer) or _OFFSETS)
    position_scores = _by_offset(positional, offsets)
    chance = float((1 / torch.arange(2, len(by_position) + 1)).mean())
    found = Shift(
        score=score,
        chance=chance,
        pattern_score=pattern_score,
        profile=_by_offset(pattern, offsets).tolist(),
        position_profile=_by_offset(matrix, offsets).tolist(),
        position_scores=position_scores.tolist(),
        content_scores=(_by_offset(real, offsets) - position_scores).tolist(),
        by_content=pattern_score > 3 * chance and score < _BY_CONTENT * pattern_score,
        suppliers=[],
        frequencies=_frequencies(attention, *by_position[1:].mean(0).chunk(2)),
        no_frequencies=None if attention.rotary else "This layer has no rotary embedding.",
        excerpt=excerpt(matrix[0, 0], np.arange(len(by_position))[:EXCERPT]),
    )
    return found, matrix[0, 0]


def _position_part(contexts: Contexts, values: Tensor) -> Tensor:
    """The mean over tokens at each position. Fitting the tokens' parts keeps their noise out."""
    fit = contexts.fit(values[:, 1:])
    return torch.cat([values[:1, 0], fit.mean + fit.parts["where_i_am"]])


def _by_offset(square: Tensor, offsets: int) -> Tensor:
    """The start token's column is left out: heads rest there, whatever the offset."""
    diagonals = (square[..., 1:, 1:].diagonal(-n, 2, 3) for n in range(offsets))
    return torch.stack([x[x > _MASKED].mean() for x in diagonals]).nan_to_num()


def _frequencies(attention: Attention, query: Tensor, key: Tensor) -> list[Frequency] | None:
    """A plane adds amplitude × cos(radians × offset - phase) to the score."""
    if attention.rotary is None:
        return None
    rotary = attention.rotary
    (qa, qb), (ka, kb) = rotary.planes(query), rotary.planes(key)
    along, across = qa * ka + qb * kb, qa * kb - qb * ka
    amplitude = attention.scale * torch.hypot(along, across)
    radians, phase = rotary.frequencies, torch.atan2(across, along)
    lift = amplitude * torch.cos(radians - phase) * (1 - torch.cos(radians))
    share = lift / lift.abs().sum().clamp(min=1e-30)
    return [
        Frequency(radians=r, phase=p, amplitude=a, share=s)
        for r, p, a, s in torch.stack([radians, phase, amplitude, share], 1).tolist()
    ]
