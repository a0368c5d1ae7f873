"""A model loaded once, for many calls."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from headsmith import progress
from headsmith.api.own_data import OwnData
from headsmith.errors import (
    HeadsmithError,
    naming_machine_faults,
    refuse_unused,
    require_choice,
    require_range,
)
from headsmith.heads import Head, HeadNames
from headsmith.probes.repeats import Settings
from headsmith.views.status import interactive, showing_progress

if TYPE_CHECKING:
    from headsmith.models.loading import Kept
    from headsmith.models.model import Model
    from headsmith.models.weights import HeadWeights

# A Hub id, a folder, a transformers model, or what `load` returns.
ModelSource = Any


LARGEST_SCALE = 1000
# A call changes its model's hooks and the process's settings, as does transformers' loading.
_ONE_AT_A_TIME = threading.RLock()


class LoadedModel:
    """Pass it wherever a model is asked for."""

    def __init__(self, kept: "Kept") -> None:
        self._kept, model = kept, kept.model
        self.name, self.layers, self.heads = model.name, model.layers, model.heads

    @property
    def _model(self) -> "Model":
        return self._kept.model

    def __repr__(self) -> str:
        return f"<LoadedModel {self.name!r}: {self.layers} layers × {self.heads} heads>"

    @property
    def tokenizer(self) -> Any:
        """The transformers tokenizer, or None if the model has none."""
        return self._model.vocabulary.tokenizer

    def tokens(self, text: str | Sequence[int]) -> list[str]:
        """The labels of `pattern`'s rows and columns: any start token, then the text's."""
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

    def means(
        self,
        *,
        text: Any = None,
        field: str | None = None,
        prompts: Any = None,
        sequences: int = Settings.sequences,
        length: int | None = Settings.length,
        seed: int = Settings.seed,
        probe: str = Settings.probe,
        tokens: Any = Settings.tokens,
    ) -> dict[str, np.ndarray]:
        """Each head's mean `z`, as `ablate` takes it: over `text`, `prompts` or the probes."""
        settings = Settings(probe, sequences, length, seed, tokens)
        if text is not None:
            refuse_unused("and --text cannot both give the means", prompts=prompts is not None)
        if text is not None or prompts is not None:
            refuse_unused("is for the probes, which these means do not use", **settings.changed())
        data = OwnData(text, field, None, prompts)
        with opened(self) as model, data.tokenized(model) as own:
            from headsmith.analysis.ablation import head_means

            return head_means(model, settings, *own)

    @contextmanager
    def edited(
        self,
        remove: HeadNames | None = None,
        *,
        scale: Mapping[str, float] | None = None,
        method: str = "mean",
        means: Mapping[str, Any] | None = None,
    ) -> Iterator[Any]:
        """A plain transformers model, with heads removed or turned up or down about their mean.

        It is a copy, with the change in its weights. `means` defaults to `self.means()`.
        """
        require_choice("method", method, ("mean", "zero"))
        factors = self._factors(remove, scale)
        if method == "zero":
            refuse_unused("does nothing with the zero method", means=means is not None)
        elif means is None:
            means = self.means()
        with opened(self) as model:
            from headsmith.models.editing import baseline_from, edited_network
            from headsmith.models.intervention import Intervention

            baseline = None if means is None else baseline_from(model, means, factors)
            intervention = Intervention(frozenset(factors.items()))
            network = edited_network(model, intervention, baseline, shared=False)
        yield network

    def _factors(self, remove: HeadNames | None, scale: Any) -> dict[Head, float]:
        if not isinstance(scale, Mapping | None):
            raise HeadsmithError(f"scale is {scale!r}. Give factors by head, as {{'3.6': 2}}.")
        factors = dict.fromkeys(self._model.parse_heads(remove), 0.0)
        for names, factor in (scale or {}).items():
            require_range("scale", factor, -LARGEST_SCALE, LARGEST_SCALE, whole=False)
            for head in self._model.parse_heads(names):
                if factors.setdefault(head, float(factor)) != factor:
                    raise HeadsmithError(f"{head} is both removed and scaled. Give it one factor.")
        return factors

    def _one(self, head: str) -> Head:
        heads = self._model.parse_heads(head)
        if len(heads) != 1:
            raise HeadsmithError(f"Got {head!r}. Name exactly one head, such as '3.6'.")
        return heads[0]


def load(
    model: ModelSource,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
) -> LoadedModel:
    """Load a Hub id or a folder, or wrap a transformers model, which is never changed."""
    if isinstance(model, LoadedModel):
        _refuse_options(tokenizer, revision, device, dtype)
        return model
    with working():
        from headsmith.models.loading import Kept

        return LoadedModel(Kept(model, tokenizer, revision, device, dtype))


def _refuse_options(*options: object) -> None:
    if any(option is not None for option in options):
        raise HeadsmithError(
            "This model is already loaded. Give tokenizer, revision, device and dtype to "
            "headsmith.load instead."
        )


@contextmanager
def working() -> Iterator[None]:
    """The libraries silent and at their defaults, and progress shown if someone is watching."""
    with _ONE_AT_A_TIME, naming_machine_faults(), ExitStack() as stack:
        if interactive() and not progress.has_listener():
            stack.enter_context(showing_progress())
        progress.announce("Starting PyTorch")
        from headsmith.models.isolation import isolated

        with isolated():
            yield


@contextmanager
def opened(
    source: ModelSource,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
) -> Iterator["Model"]:
    with working():
        from headsmith.models.loading import open_model

        if isinstance(source, LoadedModel):
            _refuse_options(tokenizer, revision, device, dtype)
            model = source._kept.current()
        else:
            model = open_model(source, tokenizer, revision, device, dtype)
        with model.at_work():
            yield model
