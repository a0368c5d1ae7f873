"""One head's weights as NumPy arrays, for users."""

from dataclasses import dataclass

import numpy as np

from headsmith.heads import Head
from headsmith.models.attention import INPUTS
from headsmith.models.checks import check_weights, sample_tokens
from headsmith.models.model import Model, to_numpy
from headsmith.models.norms import Norm
from headsmith.models.paths import Paths


@dataclass(frozen=True, eq=False)
class NormWeights:
    """y = (x - mean, if centred) / sqrt(mean square + eps) × gain + bias"""

    gain: np.ndarray
    bias: np.ndarray
    centred: bool
    eps: float


@dataclass(frozen=True, eq=False)
class HeadWeights:
    """As stored, with nothing folded in: q = norm(stream) @ W_Q + b_Q; the head adds z @ W_O."""

    head: str
    W_Q: np.ndarray  # width × d_head, as are W_K and W_V
    W_K: np.ndarray
    W_V: np.ndarray
    W_O: np.ndarray  # d_head × width
    b_Q: np.ndarray
    b_K: np.ndarray
    b_V: np.ndarray
    b_O: np.ndarray  # the whole layer's
    scale: float  # multiplies q · k
    norm: NormWeights | None  # before attention
    query_norm: NormWeights | None
    key_norm: NormWeights | None
    key_head: int  # heads with the same one share W_K and W_V
    rotary_frequencies: np.ndarray | None  # radians per position, for each plane
    rotary_planes: np.ndarray | None  # plane × 2: the dimensions that turn together


def _exported(norm: Norm | None, owner: int | None = None) -> NormWeights | None:
    if norm is None:
        return None
    gain, bias = (to_numpy(x if owner is None else x[owner, 0]) for x in (norm.gain, norm.bias))
    return NormWeights(gain, bias, norm.centred, norm.eps)


def head_weights(model: Model, head: Head) -> HeadWeights:
    check_weights(model)
    attention = Paths(model, model.record(sample_tokens(model))).attention(head.layer)
    owners = {kind: attention.owner(kind, head.number) for kind in INPUTS}
    W_Q, W_K, W_V = (to_numpy(attention.W[kind][:, owners[kind]]) for kind in INPUTS)
    b_Q, b_K, b_V = (to_numpy(attention.b[kind][owners[kind]]) for kind in INPUTS)
    query_norm, key_norm = (_exported(attention.head_norms.get(k), owners[k]) for k in INPUTS[:2])
    frequencies = planes = None
    if rotary := attention.rotary:
        frequencies = to_numpy(rotary.frequencies)
        dimensions = model.tensor(np.arange(attention.d_head))
        planes = np.stack([part.cpu().numpy() for part in rotary.planes(dimensions)], 1)
    return HeadWeights(
        head=str(head),
        W_Q=W_Q,
        W_K=W_K,
        W_V=W_V,
        W_O=to_numpy(attention.W_O[head.number]),
        b_Q=b_Q,
        b_K=b_K,
        b_V=b_V,
        b_O=to_numpy(attention.b_O),
        scale=attention.scale,
        norm=_exported(attention.norm),
        query_norm=query_norm,
        key_norm=key_norm,
        key_head=owners["key"],
        rotary_frequencies=frequencies,
        rotary_planes=planes,
    )
