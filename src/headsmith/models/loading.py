"""Make a `Model` from a name, a folder or a model that is already loaded."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from headsmith.errors import HeadsmithError, require_choice
from headsmith.models import checkpoint, copies, devices, hub
from headsmith.models.adjusting import adjusted
from headsmith.models.checkpoint import Architecture
from headsmith.models.checks import anatomy_of, check_hooks
from headsmith.models.model import Model
from headsmith.models.precision import require_same_answer, sample
from headsmith.models.products import stored
from headsmith.models.vocabulary import Vocabulary
from headsmith.progress import announce

DTYPES = ("float32", "bfloat16", "float16")


def precision_of(dtype: str | torch.dtype | None) -> torch.dtype:
    name = str(dtype or "float32").removeprefix("torch.")
    require_choice("dtype", name, DTYPES)
    return getattr(torch, name)


def open_model(
    source: Any,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
) -> Model:
    precision, tokenizer, folder = precision_of(dtype), checkpoint.given_tokenizer(tokenizer), None
    if isinstance(source, str | os.PathLike):
        name, target = os.fspath(source), devices.choose_device(device)

        def vet(folder: Path) -> None:
            """The weights are not here yet, so they are taken to be as small as they can be."""
            checkpoint.read_architecture(folder, name).placement(name, torch.bfloat16, target)

        folder, commit = hub.resolve(name, revision, vet)
        announce(f"Loading {name}")
        architecture = checkpoint.read_architecture(folder, name)
        tokenizer = checkpoint.read_tokenizer(folder, name) if tokenizer is None else tokenizer

        def network(wanted: torch.dtype | None) -> Any:
            assert folder is not None
            return checkpoint.read_network(folder, name, architecture, wanted, target)
    else:
        copies.require_transformers_model(source, revision)
        name = source.name_or_path or type(source).__name__
        commit = copies.commit_of(source)
        if tokenizer is None:
            tokenizer = copies.own_tokenizer(source.name_or_path, commit)
        moved = devices.choose_device(device) if device else None

        def network(wanted: torch.dtype | None) -> Any:
            return copies.private_copy(source, name, wanted, moved)

    def opened(wanted: torch.dtype) -> Model:
        weights = adjusted(network(None if wanted == torch.float32 else wanted), wanted)
        return Model(anatomy_of(weights, name), tokenizer, name, revision, commit, folder)

    devices.reuse_freed_memory()
    reference = None if precision == torch.float32 else sample(opened(torch.float32))
    model = opened(precision)
    with model.at_work():
        if reference:
            require_same_answer(model, reference)
        check_hooks(model)
    return model


class Kept:
    """A model held between calls. Its weights share memory with the caller's, or with a file."""

    def __init__(self, source: Any, tokenizer: Any, *options: Any) -> None:
        self.source, self.options = source, options
        self.model = open_model(source, tokenizer, *options)
        self.seen = self._state()

    def _state(self) -> Any:
        if self.model.folder is None:
            return copies.state_of(self.source)
        files = [*self.model.folder.glob("*.safetensors"), *self.model.folder.glob("*.bin")]
        return {s.st_ino: (s.st_size, s.st_mtime_ns) for s in map(Path.stat, files)}

    def current(self) -> Model:
        """The caller's model is taken as it is now. A file's is as it was, or is refused."""
        state = self._state()
        if self.model.folder is None:
            if state != self.seen:
                self.model = open_model(self.source, self.model.vocabulary.tokenizer, *self.options)
                self.seen = state
        elif any(state.get(file, stamp) != stamp for file, stamp in self.seen.items()):
            raise HeadsmithError(
                f"The weights file of {self.model.name} has been written over since it was "
                "loaded. Load the model again."
            )
        return self.model


@dataclass(frozen=True)
class Lineage:
    """What one checkpoint has settled for the others of its run."""

    architecture: Architecture
    vocabulary: Vocabulary
    shortcuts: dict[str, Any]
    size: int  # of the weights in memory, in bytes

    @classmethod
    def of(cls, model: Model, folder: Path) -> "Lineage":
        architecture = checkpoint.read_architecture(folder, model.name)
        size = sum(stored(weight).nbytes for weight in model.network.parameters())
        shortcuts = {n: getattr(model.anatomy, n) for n in ("resumes", "skips_parts", "chunks")}
        return cls(architecture, model.vocabulary, shortcuts, size)

    def open(self, folder: Path, device: str | None, dtype: str | None) -> Model:
        """Only the weights are read, unless the config differs or the precision needs proving."""
        name, tokenizer = str(folder), self.vocabulary.tokenizer
        if precision_of(dtype) != torch.float32 or not self.architecture.describes(folder):
            return open_model(folder, tokenizer, None, device, dtype)
        target = devices.choose_device(device)
        network = checkpoint.read_network(folder, name, self.architecture, None, target)
        anatomy = anatomy_of(adjusted(network, torch.float32), name)
        model = Model(replace(anatomy, **self.shortcuts), tokenizer, name)
        model.vocabulary = self.vocabulary
        return model
