"""Make a head attend exactly one step back."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from headsmith.errors import HeadsmithError
from headsmith.handmade.rotary import turned_back
from headsmith.heads import Head
from headsmith.making.grafting.editor import HeadEditor
from headsmith.making.grafting.solving import (
    Affine,
    Background,
    constant_direction,
    identity_with,
    shared_code,
)
from headsmith.models.attention import Attention
from headsmith.models.model import to_numpy

LONGEST = 1024  # positions over which the shift is fitted and judged
_TOKENS = 8192
_SHARPNESS = (4, 8, 16, 32, 64, 128, 256)  # nats by which one step back should lead
_LEAST, _GOOD_ENOUGH = 0.5, 0.999  # attention one step back
_RIDGE = 0.01


class NoShift(HeadsmithError):
    pass


def graft_shift(
    editor: HeadEditor, head: Head, words: np.ndarray, random: np.random.Generator, back: int = 1
) -> float:
    """Write the best of a few closed forms, and return its attention `back` steps back."""
    model = editor.model
    length = min(model.context or LONGEST, LONGEST)
    needed = length if editor.layers[head.layer].rotary else _TOKENS  # a phase needs no fitting
    tokens = random.choice(words, (-(-max(needed, 4 * model.width) // length) + 1, length))
    tokens[:, 0] = model.vocabulary.start
    fitted, (judged,) = editor.inputs(tokens, {head.layer})[head.layer].split(len(tokens) - 1)
    attention = Attention(model, head.layer, length)
    one = constant_direction(fitted.flatten(0, 1))
    if attention.rotary:
        forms = _from_phases(editor, attention, head, fitted, back)
    elif model.layout.adds_positions:
        forms = _from_positions(attention, fitted, back)
    else:
        raise NoShift(
            f"Layer {head.layer} has neither rotary phases nor learned positions to build a "
            "shift from. Use --part match."
        )
    best: tuple[float, Affine, Affine] | None = None
    for (unit, key), sharpness in ((form, n) for form in forms for n in _SHARPNESS):
        query = editor.realised(head, unit.times(sharpness), one)
        key = key if editor.sharers(head) else editor.realised(head, key, one)
        queries = attention.rotate("query", query(judged)[None, None])
        keys = attention.rotate("key", key(judged)[None, None])
        scores = attention.scores(queries / attention.scale, keys, [head.number])
        score = float(attention.softmax(scores, [head.number]).diagonal(-back, 2, 3).mean())
        if best is None or best[0] < score:
            best = score, query, key
        if score >= _GOOD_ENOUGH:
            break
    assert best is not None
    if best[0] < _LEAST:
        raise NoShift(
            f"No shift can be built in {head}: positions cannot be read from its input finely "
            f"enough, and the best attempt attends one back only {best[0]:.2f} of the time. Use "
            "--part match."
        )
    editor.write_pattern(head, *best[1:])
    return best[0]


def _from_phases(
    editor: HeadEditor, attention: Attention, head: Head, inputs: Tensor, back: int
) -> Iterator[tuple[Affine, Affine]]:
    """A constant key, and that key turned back. With a noisy constant, fewer planes do better."""
    rotary, own = attention.rotary, editor.learned("key", head)
    assert rotary is not None
    radians, nothing = to_numpy(rotary.frequencies), torch.zeros_like(own.W)

    def constant(planes: np.ndarray) -> Affine:
        vector = torch.zeros_like(own.b)
        for places, values in ((rotary.first, planes.real), (rotary.second, planes.imag)):
            vector[places[: len(planes)]] = editor.model.tensor(values.astype(np.float32))
        return Affine(nothing, vector)

    real, imaginary = map(to_numpy, rotary.planes(own(inputs[:, 1:]).mean((0, 1))))
    for count in dict.fromkeys(min(len(radians), n) for n in (len(radians), 24, 16, 12, 8, 6)):
        query, key = (turned_back(radians[:count], inputs.shape[1], n) for n in (back, 0))
        if editor.sharers(head):  # the learned key's mean takes the constant's place
            mean = (real + 1j * imaginary)[:count]
            yield constant(query * key * mean / (np.abs(mean) * np.abs(mean).mean() + 1e-9)), own
        else:
            yield constant(query), constant(key)


def _from_positions(
    attention: Attention, inputs: Tensor, back: int
) -> Iterator[tuple[Affine, Affine]]:
    """An identity between "where I am, moved back one" and "where I am", in other contexts."""
    queries, keys = inputs[:, back:].flatten(0, 1), inputs.roll(1, 0)[:, :-back].flatten(0, 1)
    background = Background(inputs.flatten(0, 1))
    for size in (attention.d_head, attention.d_head // 2, attention.d_head // 4):
        key = shared_code(queries, keys, background, size, _RIDGE).then(
            torch.eye(size, attention.d_head)
        )
        yield identity_with(key, queries, keys, background, _RIDGE), key
