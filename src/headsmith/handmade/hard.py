"""The circuit's idealised form: attention that is all or nothing, with no start token."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float


def hard_scores(ids: Sequence[int]) -> Float[np.ndarray, " key"]:
    """For each position from 1 on: 1 if the token before it is the last token, else 0."""
    return (np.array(ids[:-1], dtype=int) == ids[-1]).astype(float)


def hard_attention(ids: Sequence[int]) -> Float[np.ndarray, " key"]:
    scores = hard_scores(ids)
    weights = scores if scores.any() else np.ones_like(scores)
    return weights / max(weights.sum(), 1)


def by_token(
    ids: Sequence[int], weights: Float[np.ndarray, " key"], vocabulary: int
) -> Float[np.ndarray, " vocabulary"]:
    """Add up the positions' weights under the token that each holds."""
    return np.bincount(np.array(ids[1:], dtype=int), weights, vocabulary).astype(float)
