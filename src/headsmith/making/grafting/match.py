"""Make a head match "what I am" against "before me", and rest on the start token otherwise."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from headsmith.errors import HeadsmithError
from headsmith.heads import Head
from headsmith.making.grafting.fitting import LayerInput
from headsmith.making.grafting.solving import Affine, Background
from headsmith.models.attention import Attention

_STILL = 0.25  # radians that a plane may turn over `_REACH` positions and still carry a match
_REACH = 256
_LEAST_DIMENSIONS = 8


@dataclass(frozen=True)
class BuiltMatch:
    head: Head
    seen: LayerInput
    key: Affine
    query: Affine  # scores a match 1, and the start token like any other key
    rest: Tensor  # a constant query that scores the start token 1

    def write(self, gain: float, rest: float) -> None:
        query = Affine(self.query.W, self.query.b + rest * self.rest).times(gain)
        editor = self.seen.editor
        editor.write_pattern(self.head, editor.realised(self.head, query, self.seen.one), self.key)


def code_size(attention: Attention) -> int:
    """One more dimension marks the start token."""
    return len(_still_dimensions(attention)) - 1


def match_of_code(head: Head, seen: LayerInput, code: Tensor) -> BuiltMatch:
    """The query reads each token's `code`, and the key that of the token before."""
    fit = seen.fit
    here, before = fit.earlier(0), fit.earlier(1)
    return match_of(head, seen, code[here] * fit.rarity[here, None], code[before])


def match_of(head: Head, seen: LayerInput, queries: Tensor, keys: Tensor) -> BuiltMatch:
    """From what the query and the key should be at each place."""
    key = seen.reading(keys).beside(seen.singling_out(seen.start))
    return _finished(head, seen, F.pad(queries, (0, 1)), seen.editor.realised(head, key, seen.one))


def match_with_learned_key(head: Head, seen: LayerInput) -> BuiltMatch:
    editor, here = seen.editor, seen.fit.earlier(0)
    key = editor.learned("key", head).then(_still_dimensions(editor.layers[head.layer]).T)
    wanted = seen.code_of(key, 1) @ Background(key(seen.rows)).whitening().W.T
    return _finished(head, seen, wanted[here] * seen.fit.rarity[here, None], key)


def _finished(head: Head, seen: LayerInput, queries: Tensor, key: Affine) -> BuiltMatch:
    still, fit = _still_dimensions(seen.editor.layers[head.layer]), seen.fit
    keys = Background(key(seen.rows))
    rest, apart = keys.singling_out(key(seen.start)).W[:, 0], key(seen.start) - keys.mean
    query = seen.reading(queries).then(torch.eye(len(still)) - torch.outer(apart, rest))
    (after,) = np.isin(fit.earlier(1)[fit.words], fit.probed).nonzero()
    typical = (query(seen.rows[after - 1]) * (keys.rows[after] - keys.mean)).sum(1).mean()
    query = query.times(1 / max(float(typical), 1e-6))
    return BuiltMatch(head, seen, key.then(still), query.then(still), rest @ still)


def _still_dimensions(attention: Attention) -> Tensor:
    """Rows that pick the dimensions which rotation leaves alone, so that distance cannot matter."""
    turning = torch.zeros(attention.d_head)
    if rotary := attention.rotary:
        turning[rotary.first] = turning[rotary.second] = rotary.frequencies
    still = torch.eye(attention.d_head)[
        turning * min(_REACH, attention.model.context or _REACH) <= _STILL
    ]
    if len(still) < _LEAST_DIMENSIONS:
        raise HeadsmithError(
            f"Only {len(still)} of a head's {attention.d_head} dimensions are free of rotation, "
            "too few to tell tokens apart at any distance. Use --part shift."
        )
    return still
