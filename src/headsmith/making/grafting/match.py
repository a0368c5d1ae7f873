"""Make heads match "what I am" against "before me", and rest on the start token otherwise."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from headsmith.errors import HeadsmithError
from headsmith.heads import Head
from headsmith.making.grafting.editor import HeadEditor
from headsmith.making.grafting.material import Material
from headsmith.making.grafting.solving import (
    Affine,
    Background,
    constant_direction,
    identity_with,
    shared_code,
    solve,
)
from headsmith.models.attention import Attention
from headsmith.models.sampling import sample

PREFIXES = (1, 8)  # tokens that two contexts share, when the read-outs are solved for
_TOKENS, _LENGTH = 6144, 96
_STILL = 0.25  # radians that a plane may turn over `_REACH` positions and still carry a match
_REACH = 256
_RIDGE = 0.3  # strong, or directions that the fit hardly saw would fire on prose
_LEAST_DIMENSIONS = 8


@dataclass(frozen=True)
class Setting:
    prefix: int
    gain: float  # the score of a typical match
    rest: float  # the start token's score, as a share of that


@dataclass(frozen=True)
class _Form:
    key: Affine
    query: Affine  # scores a match 1, and the start token like any other key
    rest: Tensor  # a constant query that scores the start token 1
    one: Tensor


class Matcher:
    """Solves for each head's read-outs, from the same tokens seen in two different contexts."""

    def __init__(
        self, editor: HeadEditor, heads: list[Head], material: Material, random: np.random.Generator
    ) -> None:
        self.editor, self.words, self.random = editor, material.words, random
        self.layers, model, step = {head.layer for head in heads}, editor.model, max(PREFIXES)
        self.length = min(_LENGTH, ((model.context or _LENGTH + 2) - 2) // step * step)
        written = sample(model, _TOKENS // self.length, self.length, random).ravel()
        loose = random.choice(self.words, len(written))
        # Its own text makes the read-outs hold on prose, and loose words on anything else.
        tokens = np.r_[loose, np.where(np.isin(written, material.kept_out), loose[::-1], written)]
        first = self._read(tokens, np.arange(len(tokens)))
        usual, ones = {}, {}
        for layer, (here, after, start) in first.items():
            # Whitening blows up what it has not seen, such as the last key's learned position.
            rows = torch.cat([here, after]) if model.learns_positions else here
            usual[layer] = Background(rows)
            ones[layer] = constant_direction(
                torch.cat([rows, start.expand(len(rows) // 100 + 1, -1)])
            )
        self.forms: dict[tuple[int, Head], _Form] = {}
        for prefix in PREFIXES:
            # Text shuffled token by token is no longer text, so that prefix pairs loose words only.
            count = len(loose) if prefix == 1 else len(tokens)
            order = random.permutation(np.arange(count).reshape(-1, prefix)).ravel()
            for layer, (there, after_there, start) in self._read(tokens[:count], order).items():
                here, after, _ = first[layer]
                queries, keys = (
                    torch.cat([here[:count], there]),
                    torch.cat([after_there, after[:count]]),
                )
                by_key: dict[int, _Form] = {}
                for head in (head for head in heads if head.layer == layer):
                    shared = editor.sharers(head)
                    owner = editor.layers[layer].owner("key", head.number) if shared else -1
                    if owner not in by_key:
                        by_key[owner] = self._form(
                            head, queries, keys, usual[layer], start, ones[layer]
                        )
                    self.forms[prefix, head] = by_key[owner]

    def _read(self, tokens: np.ndarray, order: np.ndarray) -> dict[int, tuple[Tensor, ...]]:
        """With `tokens` in `order`: the stream at each, one position on, and at the start."""
        model, rows = self.editor.model, tokens[order].reshape(-1, self.length)
        laid_out = np.c_[
            np.full(len(rows), model.vocabulary.start),
            rows,
            self.random.choice(self.words, len(rows)),
        ]
        undo = model.tensor(order.argsort())
        return {
            layer: (x[:, 1:-1].flatten(0, 1)[undo], x[:, 2:].flatten(0, 1)[undo], x[0, 0].clone())
            for layer, x in self.editor.inputs(laid_out, self.layers).items()
        }

    def _form(
        self,
        head: Head,
        queries: Tensor,
        keys: Tensor,
        usual: Background,
        start: Tensor,
        one: Tensor,
    ) -> _Form:
        editor = self.editor
        still = _still_dimensions(editor.layers[head.layer])
        if editor.sharers(head):
            key = editor.own_key(head).then(still.T)
        else:
            code = shared_code(queries, keys, usual, len(still) - 1, _RIDGE)
            flag = _singling_out(start, usual)
            key = Affine(
                torch.cat([code.W, flag[:, None]], 1),
                torch.cat([code.b, -(usual.mean @ flag)[None]]),
            )
            key = editor.realised(head, key, one)
        codes = Background(key(usual.rows))
        rest, apart = _singling_out(key(start), codes), key(start) - codes.mean
        query = identity_with(key, queries, keys, usual, _RIDGE).then(
            torch.eye(len(still)) - torch.outer(apart, rest)
        )
        return _Form(key.then(still), query.then(still), rest @ still, one)

    def write(self, head: Head, setting: Setting) -> None:
        form = self.forms[setting.prefix, head]
        query = Affine(
            setting.gain * form.query.W, setting.gain * (form.query.b + setting.rest * form.rest)
        )
        self.editor.write(head, self.editor.realised(head, query, form.one), form.key)


def _singling_out(row: Tensor, usual: Background) -> Tensor:
    """The direction in which `row` stands 1 above the usual rows, and they vary least."""
    apart = row - usual.mean
    direction = solve(usual.covariance, apart, _RIDGE)
    return direction / (direction @ apart).clamp(min=1e-12)


def _still_dimensions(attention: Attention) -> Tensor:
    """Rows that pick the dimensions which rotation leaves alone, so that distance cannot matter."""
    turning = torch.zeros(attention.d_head)
    if attention.rotary:
        for part in attention.rotary.planes(turning):
            part.copy_(attention.rotary.frequencies)
    still = torch.eye(attention.d_head)[
        turning * min(_REACH, attention.model.context or _REACH) <= _STILL
    ]
    if len(still) < _LEAST_DIMENSIONS:
        raise HeadsmithError(
            f"Only {len(still)} of a head's {attention.d_head} dimensions are free of rotation, "
            "too few to tell tokens apart at any distance. Use --part shift."
        )
    return still
