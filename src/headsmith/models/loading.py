"""Make a `Model` from a name, a folder or a model that is already loaded."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from headsmith.errors import HeadsmithError, require_choice
from headsmith.models import checkpoint, copies, devices, hub, wrappers
from headsmith.models.adjusting import adjusted
from headsmith.models.checkpoint import Architecture
from headsmith.models.checks import anatomy_of, check_hooks
from headsmith.models.model import Model
from headsmith.models.precision import require_same_answer, sample
from headsmith.models.products import stored
from headsmith.models.vocabulary import Vocabulary
from headsmith.progress import announce
from headsmith.results.base import AdapterRecord

DTYPES = ("float32", "bfloat16", "float16")


def precision_of(dtype: str | torch.dtype | None) -> torch.dtype:
    name = str(dtype or "float32").removeprefix("torch.")
    require_choice("dtype", name, DTYPES)
    return getattr(torch, name)


@dataclass(frozen=True)
class _Origin:
    network: Callable[[torch.dtype | None], Any]  # a new one, in this type or as it is stored
    name: str
    commit: str | None
    tokenizer: Callable[[], Any]
    folders: tuple[Path, ...] = ()  # that hold its weights
    adapter: AdapterRecord | None = None


def open_model(
    source: Any,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
) -> Model:
    precision, tokenizer = precision_of(dtype), checkpoint.given_tokenizer(tokenizer)
    if isinstance(source, str | os.PathLike):
        found = _stored(os.fspath(source), revision, devices.choose_device(device))
    else:
        found = _loaded(source, revision, devices.choose_device(device) if device else None)
    tokenizer = found.tokenizer() if tokenizer is None else tokenizer

    def opened(wanted: torch.dtype) -> Model:
        network = adjusted(found.network(None if wanted == torch.float32 else wanted), wanted)
        anatomy = anatomy_of(network, found.name)
        return Model(
            anatomy, tokenizer, found.name, revision, found.commit, found.folders, found.adapter
        )

    devices.reuse_freed_memory()
    reference = None if precision == torch.float32 else sample(opened(torch.float32))
    model = opened(precision)
    with model.at_work():
        if reference:
            require_same_answer(model, reference)
        check_hooks(model)
    return model


def _stored(
    name: str, revision: str | None, device: torch.device, is_base: bool = False
) -> _Origin:
    def vet(folder: Path) -> None:
        """The weights are not here yet, so they are taken to be as small as they can be."""
        checkpoint.read_architecture(folder, name).placement(name, torch.bfloat16, device)

    folder, commit = hub.resolve(name, revision, vet)
    announce(f"Loading {name}")
    tokenizer = partial(checkpoint.read_tokenizer, folder, name)
    if (stated := wrappers.base_of(folder, name)) is None:
        architecture = checkpoint.read_architecture(folder, name)
        network = partial(checkpoint.read_network, folder, name, architecture, device=device)
        return _Origin(network, name, commit, tokenizer, (folder.resolve(),))
    if is_base:
        raise HeadsmithError(f"{name} is an adapter too. Merge it into its own base first.")
    try:
        base = _stored(*stated, device, is_base=True)
    except HeadsmithError as error:
        raise type(error)(
            f"{name} is an adapter, and its base cannot be loaded. {error}"
        ) from error
    adapted = wrappers.with_adapter(base.network(None), folder, name)
    merged, kind = wrappers.unwrapped(adapted), wrappers.adapter_kind(adapted) or "PEFT"
    return _Origin(
        partial(copies.private_copy, merged, name, device=None),
        name,
        commit,
        lambda: tokenizer() or base.tokenizer(),
        (folder.resolve(), *base.folders),
        AdapterRecord(kind=kind, base=base.name, base_commit=base.commit),
    )


def _loaded(source: Any, revision: str | None, device: torch.device | None) -> _Origin:
    plain, kind = wrappers.unwrapped(source), wrappers.adapter_kind(source)
    copies.require_transformers_model(plain, revision)
    name = plain.name_or_path or type(plain).__name__
    commit = copies.commit_of(wrappers.unwrapped(source, merge=False) if kind else plain)
    network = partial(copies.private_copy, plain, name, device=device)
    tokenizer = partial(copies.own_tokenizer, plain.name_or_path, commit)
    if kind is None:
        return _Origin(network, name, commit, tokenizer)
    adapter = AdapterRecord(kind=kind, base=name, base_commit=commit)
    return _Origin(network, f"{name} with an adapter", None, tokenizer, (), adapter)


class Kept:
    """A model held between calls. Its weights share memory with the caller's, or with a file."""

    def __init__(self, source: Any, tokenizer: Any, *options: Any) -> None:
        self.source, self.options = source, options
        self.model = open_model(source, tokenizer, *options)
        self.seen = self._state()

    def _state(self) -> Any:
        if not self.model.folders:
            return copies.state_of(self.source)
        kinds = ("*.safetensors", "*.bin")
        files = [file for home in self.model.folders for kind in kinds for file in home.glob(kind)]
        return {s.st_ino: (s.st_size, s.st_mtime_ns) for s in map(Path.stat, files)}

    def current(self) -> Model:
        """The caller's model is taken as it is now. A file's is as it was, or is refused."""
        state = self._state()
        if not self.model.folders:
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

    architecture: Architecture | None  # none for adapters
    vocabulary: Vocabulary
    shortcuts: dict[str, Any]
    size: int  # of the weights in memory, in bytes

    @classmethod
    def of(cls, model: Model, folder: Path) -> "Lineage":
        architecture = None if model.adapter else checkpoint.read_architecture(folder, model.name)
        size = sum(stored(weight).nbytes for weight in model.network.parameters())
        shortcuts = {n: getattr(model.anatomy, n) for n in ("resumes", "skips_parts", "chunk")}
        return cls(architecture, model.vocabulary, shortcuts, size)

    def open(self, folder: Path, device: str | None, dtype: str | None) -> Model:
        """Only the weights are read, unless the config differs or the precision needs proving."""
        name, tokenizer = str(folder), self.vocabulary.tokenizer
        alike = self.architecture and self.architecture.describes(folder)
        if precision_of(dtype) != torch.float32 or not (self.architecture and alike):
            return open_model(folder, tokenizer, None, device, dtype)
        target = devices.choose_device(device)
        network = checkpoint.read_network(folder, name, self.architecture, None, target)
        anatomy = anatomy_of(adjusted(network, torch.float32), name)
        model = Model(replace(anatomy, **self.shortcuts), tokenizer, name)
        model.vocabulary = self.vocabulary
        return model
