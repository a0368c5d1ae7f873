"""The tokens that read-outs are solved on, and what a layer sees of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from headsmith.heads import Head
from headsmith.making.grafting.editor import HeadEditor
from headsmith.making.grafting.material import Material
from headsmith.making.grafting.solving import (
    RIDGE,
    Affine,
    Background,
    constant_direction,
    shared_code,
)
from headsmith.models.model import Model
from headsmith.models.sampling import sample

_LENGTH, _ROWS = 96, 72  # of each of the three kinds of row
_FADE = 4.0  # nats by which a token is commoner than the probes' median, when it counts for nothing


@dataclass(frozen=True)
class FitTokens:
    """Rows of loose words, then of loose tokens of any kind, then of the model's own text."""

    rows: np.ndarray  # each opens with the start token
    probed: np.ndarray  # the ids of the probes' own kind
    rarity: Tensor  # by id, from 0 to 1. A match on "the" is no evidence, and its copy no news

    @property
    def body(self) -> np.ndarray:
        return self.rows[:, 1:]

    @property
    def words(self) -> slice:
        """Of the flattened body, as is `loose`."""
        return slice(self.body.size // 3)

    @property
    def loose(self) -> slice:
        return slice(2 * self.body.size // 3)

    @property
    def text(self) -> np.ndarray:
        return self.rows[2 * len(self.rows) // 3 :]

    def opened(self, tokens: np.ndarray) -> np.ndarray:
        rows = tokens.reshape(-1, self.body.shape[1])
        return np.pad(rows, ((0, 0), (1, 0)), constant_values=self.rows[0, 0])

    def means(self, values: Tensor, back: int = 0) -> Tensor:
        """By id: the mean of `values`, one for each place in the body, `back` places after it."""
        ids = torch.as_tensor(self.earlier(back), device=values.device)
        sums = values.new_zeros(len(self.rarity), values.shape[1]).index_add_(0, ids, values)
        sums[self.rows[0, 0]] = 0
        return sums / torch.bincount(ids, minlength=len(sums)).clamp(min=1)[:, None]

    def earlier(self, back: int) -> np.ndarray:
        """The token `back` places before each place in the flattened body."""
        return np.pad(self.rows, ((0, 0), (back, 0)), "edge")[:, 1 : self.rows.shape[1]].ravel()


def draw_fit_tokens(model: Model, material: Material, random: np.random.Generator) -> FitTokens:
    length, vocabulary = min(_LENGTH, (model.context or _LENGTH + 1) - 1), model.vocabulary
    count = length * -(-max(_ROWS * _LENGTH, 4 * model.width) // length)
    written, chances = sample(model, count // length, length, random)
    probed = material.tuning.pool
    words = np.resize(np.r_[probed, probed, material.words], count)
    weights = np.sqrt(chances)  # between the frequencies of prose, and all tokens alike
    weights[material.kept_out] = 0
    others = random.choice(len(weights), count, p=weights / weights.sum())
    text = np.where(np.isin(written.ravel(), material.kept_out), others[::-1], written.ravel())
    rows = np.r_[random.permutation(words), others, text].reshape(-1, length)
    surprise = -np.log(chances + 1e-12)
    rarity = np.clip(1 + (surprise - np.median(surprise[probed])) / _FADE, 0, 1)
    return FitTokens(
        np.pad(rows, ((0, 0), (1, 0)), constant_values=vocabulary.start),
        probed,
        model.tensor(rarity.astype(np.float32)),
    )


class LayerInput(Background):
    """What one layer's attention reads at each place in the body of the fit's tokens."""

    def __init__(self, editor: HeadEditor, fit: FitTokens, inputs: Tensor) -> None:
        super().__init__(inputs[:, 1:].flatten(0, 1))
        self.editor, self.fit, self.start = editor, fit, inputs[0, 0].clone()

    @cached_property
    def one(self) -> Tensor:
        return constant_direction(
            torch.cat([self.rows, self.start.expand(len(self.rows) // 100 + 1, -1)])
        )

    def silent_at_rest(self, head: Head, value: Affine) -> Affine:
        """Zero at the start token, so that a resting head writes nothing."""
        value, flag = (
            self.editor.realised(head, part, self.one)
            for part in (value, self.singling_out(self.start))
        )
        excess = flag.then((value(self.start) / flag(self.start))[None])
        return Affine(value.W - excess.W, value.b - excess.b)

    def token_read_out(self, elsewhere: Tensor, size: int, back: int) -> Affine:
        """The `size` directions that best tell which token came `back` places earlier.

        `elsewhere` is another view of each loose token in another context, so that only the token
        itself is common to the two.
        """
        length = self.fit.body.shape[1]
        views, here = (x[self.fit.loose].unflatten(0, (-1, length)) for x in (elsewhere, self.rows))
        pairs = views[:, : length - back].flatten(0, 1), here[:, back:].flatten(0, 1)
        return shared_code(*pairs, self, size, RIDGE)

    def code_of(self, read_out: Affine, back: int) -> Tensor:
        """By id: a vector of length 1, with the read-out's variance spread evenly over it."""
        values = read_out(self.rows)
        return F.normalize(self.fit.means(Background(values).whitening()(values), back))


def read_layers(editor: HeadEditor, fit: FitTokens, layers: set[int]) -> dict[int, LayerInput]:
    return {n: LayerInput(editor, fit, x) for n, x in editor.inputs(fit.rows, layers).items()}


def read_elsewhere(
    editor: HeadEditor, fit: FitTokens, layers: set[int], random: np.random.Generator
) -> dict[int, Tensor]:
    """The input at each loose token, when they come in another order."""
    tokens = fit.body.ravel()[fit.loose]
    order = random.permutation(len(tokens))
    undo = editor.model.tensor(order.argsort())
    inputs = editor.inputs(fit.opened(tokens[order]), layers)
    return {layer: x[:, 1:].flatten(0, 1)[undo] for layer, x in inputs.items()}
