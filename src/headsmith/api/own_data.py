"""The `text`, `field`, `window` and `prompts` options."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from headsmith.errors import HeadsmithError, refuse_unused
from headsmith.probes.documents import TextSource
from headsmith.probes.prompts import Prompts, PromptSource
from headsmith.probes.windows import Corpus, window_size

if TYPE_CHECKING:
    from headsmith.models.model import Model


class OwnData:
    """Made before the model is loaded, so that a slip is answered at once."""

    def __init__(self, text: Any, field: str | None, window: int | None, prompts: Any) -> None:
        if text is None:
            refuse_unused("does nothing without --text", field=field, window=window)
        if all(isinstance(x, str | os.PathLike) and os.fspath(x) == "-" for x in (text, prompts)):
            raise HeadsmithError("--text and --prompts are both standard input. Make one a file.")
        self.text, self.window = None if text is None else TextSource(text, field), window
        self.prompts = None if prompts is None else PromptSource(prompts)

    @contextmanager
    def tokenized(self, model: "Model") -> Iterator[tuple[Corpus | None, Prompts | None]]:
        vocabulary = model.vocabulary
        prompts = Prompts(self.prompts, vocabulary, model.context) if self.prompts else None
        size = window_size(self.window, model.context)
        corpus = Corpus(self.text, vocabulary, size) if self.text else None
        with closing(corpus) if corpus else nullcontext():
            yield corpus, prompts
