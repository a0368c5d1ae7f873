"""A model loaded once, for many calls."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from headsmith import progress
from headsmith.errors import HeadsmithError
from headsmith.heads import Head, parse_heads
from headsmith.views.status import interactive, showing_progress

if TYPE_CHECKING:
    from headsmith.models.model import Model
    from headsmith.models.weights import HeadWeights

# A Hub id, a folder, a transformers model, or what `load` returns.
Source = Any


class LoadedModel:
    """Pass it wherever a model is asked for."""

    def __init__(self, model: "Model") -> None:
        self._model = model
        self.name, self.layers, self.heads = model.name, model.layers, model.heads

    def __repr__(self) -> str:
        return f"<LoadedModel {self.name!r}: {self.layers} layers × {self.heads} heads>"

    def tokens(self, text: str | Sequence[int]) -> list[str]:
        """The labels of `pattern`'s rows and columns: the start token, then the text's."""
        return self._model.vocabulary.labels(self._model.vocabulary.encode(text))

    def pattern(self, text: str | Sequence[int], head: str) -> np.ndarray:
        """One head's attention on a text or on token ids, as query × key."""
        from headsmith.analysis.patterns import patterns_of

        place = self._one(head)
        with opened(self) as model:
            return patterns_of(model, model.vocabulary.encode(text), [place])[place]

    def weights(self, head: str) -> "HeadWeights":
        """One head's W_Q, W_K, W_V and W_O, with its biases, norms and rotary frequencies."""
        from headsmith.models.weights import head_weights

        with opened(self) as model:
            return head_weights(model, self._one(head))

    def _one(self, head: str) -> Head:
        heads = parse_heads(head, self.layers, self.heads)
        if len(heads) != 1:
            raise HeadsmithError(f"Got {head!r}. Name exactly one head, such as '3.6'.")
        return heads[0]


def load(
    model: Source,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
) -> LoadedModel:
    """Load a Hub id or a folder, or wrap a transformers model, which is never changed."""
    with opened(model, tokenizer, revision, device, dtype) as ready:
        return LoadedModel(ready)


@contextmanager
def working() -> Iterator[None]:
    """The libraries silent, and progress shown if someone is watching."""
    with ExitStack() as stack:
        if interactive() and not progress.has_listener():
            stack.enter_context(showing_progress())
        progress.announce("Starting PyTorch")
        from headsmith.models.quiet import quiet

        with quiet():
            yield


@contextmanager
def opened(
    source: Source,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
) -> Iterator["Model"]:
    with working():
        from headsmith.models.loading import open_model

        if not isinstance(source, LoadedModel):
            model = open_model(source, tokenizer, revision, device, dtype)
        elif all(option is None for option in (tokenizer, revision, device, dtype)):
            model = source._model
        else:
            raise HeadsmithError(
                "This model is already loaded. Give tokenizer, revision, device and dtype to "
                "headsmith.load instead."
            )
        with model.at_work():
            yield model
