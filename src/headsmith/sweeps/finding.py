"""Run `find` on several models, holding one at a time."""

import gc
import os
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from headsmith.analysis.find import find
from headsmith.errors import HeadsmithError, naming_machine_faults
from headsmith.models import checkpoint, hub, wrappers
from headsmith.models.devices import choose_device
from headsmith.models.isolation import isolated
from headsmith.models.loading import open_model, precision_of
from headsmith.models.model import Model
from headsmith.probes.pools import is_kind
from headsmith.probes.repeats import Settings
from headsmith.progress import within
from headsmith.results.base import FORMAT, versions_of
from headsmith.results.find import Finding
from headsmith.sweeps.cluster import joined, on_a_worker
from headsmith.sweeps.store import Slot, slot_in, stamp_of


@dataclass(frozen=True)
class FindSettings:
    probes: Settings
    device: str | None
    dtype: str | None


@dataclass(frozen=True)
class Named:
    """A folder or a Hub id, as in `EleutherAI/pythia-70m@step1000`."""

    given: str
    place: str  # a folder's whole path, since a Ray worker has its own working folder
    revision: str | None

    @classmethod
    def of(cls, given: str) -> "Named":
        if given and (folder := Path(given).expanduser()).exists():
            return cls(given, str(folder.resolve()), None)
        name, _, revision = given.partition("@")
        return cls(given, name, revision or None)

    def stamp_and_size(self) -> tuple[str, int]:
        """What changes when the model does, and the most bytes that its weights can take."""
        local = os.path.isdir(self.place)
        folder = Path(self.place) if local else hub.tokenizer_folder(self.place, self.revision)
        stamp = stamp_of(folder) if local else folder.name
        if base := wrappers.base_of(folder, self.given):
            inner = replace(Named.of(base[0]), revision=base[1])
            below, size = ("", 0) if inner.place == self.place else inner.stamp_and_size()
            return stamp + below, size
        return stamp, 4 * checkpoint.read_architecture(folder, self.given).parameters


def found_in(model: Model, probes: Settings) -> Finding:
    with model.at_work():
        found = find(model, probes.fitted(model.vocabulary, model.context), [], [], None, None)
    found._matrices = None
    return found


def find_one(named: Named, settings: FindSettings) -> Finding | str:
    """Or why it failed. One model that is too large, say, does not stop the others."""
    try:
        with isolated(), naming_machine_faults():
            model = open_model(named.place, None, named.revision, settings.device, settings.dtype)
            found = found_in(model, settings.probes)
    except HeadsmithError as error:
        return str(error)
    found.model.id = named.given.removesuffix(f"@{named.revision}")
    return found


def find_each(
    names: Sequence[str], settings: FindSettings, out: Path | None, ray: str | None
) -> dict[str, Finding | str]:
    dtype, device = precision_of(settings.dtype), choose_device(settings.device)
    tokens = settings.probes.tokens
    is_file = isinstance(tokens, str | os.PathLike) and not is_kind(tokens)
    content = Path(tokens).expanduser().read_bytes() if is_file else pickle.dumps(tokens)
    key = (
        FORMAT,
        versions_of(),
        replace(settings.probes, tokens="common"),
        content,
        dtype,
        device.type,
    )
    results: dict[str, Finding | str] = {}
    slots, sizes = dict[Named, Slot](), dict[Named, int]()
    for named in map(Named.of, dict.fromkeys(names)):
        slots[named], size = Slot(), 0
        with suppress(HeadsmithError):  # the attempt to load it will say what is wrong
            stamp, size = named.stamp_and_size() if out or ray else ("", 0)
            slots[named] = (
                slot_in(out, Path(named.given).name, key, named, stamp) if out else Slot()
            )
        if kept := slots[named].get(Finding):
            results[named.given] = kept
        else:
            sizes[named] = size

    def finish(named: Named, result: Finding | str | HeadsmithError) -> None:
        results[named.given] = result if isinstance(result, Finding) else str(result)
        if isinstance(result, Finding):
            slots[named].put(result)

    if ray:
        with joined(ray) as cluster:
            cluster.run(
                find_one, sizes, replace(settings, device=on_a_worker(settings.device)), finish
            )
        return results
    for done, named in enumerate(sizes, start=1):
        with within(f"{named.given} ({done} of {len(sizes)})"):
            finish(named, find_one(named, settings))
        gc.collect()  # a network holds cycles, and would stay while the next one loads
    return results
