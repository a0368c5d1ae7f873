"""One head's weights as NumPy arrays, for users."""

from dataclasses import dataclass

import numpy as np

from headsmith.errors import HeadsmithError
from headsmith.heads import Head
from headsmith.models.attention import Attention
from headsmith.models.checks import require_weights
from headsmith.models.model import Model, to_numpy
from headsmith.models.norms import Norm


@dataclass(frozen=True, eq=False)
class NormWeights:
    """y = (x - mean, if centred) / sqrt(mean square + eps) × gain + bias"""

    gain: np.ndarray
    bias: np.ndarray
    centred: bool
    eps: float | None  # none: y = x × gain + bias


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
    value_norm: NormWeights | None
    W_gate: np.ndarray | None  # in families that multiply z by a gate, such as sigmoid(x @ W_gate)
    b_gate: np.ndarray | None


def _exported(norm: Norm | None, owner: int | None = None) -> NormWeights | None:
    if norm is None:
        return None
    gain, bias = (to_numpy(x if owner is None else x[owner, 0]) for x in (norm.gain, norm.bias))
    return NormWeights(gain, bias, norm.centred, norm.eps)


def head_weights(model: Model, head: Head) -> HeadWeights:
    require_weights(model, "This")
    attention = Attention(model, head.layer, 2)
    if not all(projection.is_one_matrix for projection in attention.projections.values()):
        raise HeadsmithError(
            f"{model.name} has latent attention: a norm lies between two matrices, so there is no "
            "one W_Q, W_K or W_V. `find` still reads its weights."
        )
    W, b, norms = {}, {}, {}
    for kind, projection in attention.projections.items():
        W[kind], b[kind] = map(to_numpy, attention.weights(kind, head.number))
        norms[kind] = _exported(projection.norm, attention.owner(kind, head.number))
    rotary = attention.rotary
    return HeadWeights(
        head=str(head),
        W_Q=W["query"],
        W_K=W["key"],
        W_V=W["value"],
        W_O=to_numpy(attention.W_O[head.number]),
        b_Q=b["query"],
        b_K=b["key"],
        b_V=b["value"],
        b_O=to_numpy(attention.b_O),
        scale=attention.scale,
        norm=_exported(attention.norm),
        query_norm=norms["query"],
        key_norm=norms["key"],
        key_head=attention.owner("key", head.number),
        rotary_frequencies=to_numpy(rotary.frequencies) if rotary else None,
        rotary_planes=np.c_[rotary.first.cpu(), rotary.second.cpu()] if rotary else None,
        value_norm=norms["value"],
        W_gate=W.get("gate"),
        b_gate=b.get("gate"),
    )
