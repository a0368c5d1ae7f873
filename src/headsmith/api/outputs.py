"""The `save`, `html` and `force` options that every function has."""

import os
import re
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from headsmith.errors import HeadsmithError
from headsmith.files import MODEL_FILE, PathLike, check_file, model_files, write_text
from headsmith.handmade.toy import is_stock
from headsmith.probes.pools import is_kind
from headsmith.results.base import Result
from headsmith.results.comparison import Comparison

if TYPE_CHECKING:
    from headsmith.models.model import Model

WEIGHT_FILES = {"config.json", "generation_config.json", "model.safetensors"}
Kind = TypeVar("Kind", bound=Result)
_TELLTALE = re.compile(r"tokenizer.*|.*\.(safetensors|bin)")  # a folder with one holds a model


def _belongs_to_a_model(path: Path, inputs: set[Path], out: Path | None) -> bool:
    """To any model, by its own name or at the other end of a link in either direction."""
    target = path.resolve()
    if target.parent.name == "blobs" and target.parent.with_name("snapshots").is_dir():
        return True  # the Hub's cache
    for place in (path.parent.resolve() / path.name, target):
        folder = place.parent
        is_model = any(_TELLTALE.fullmatch(file.name) for file in model_files(folder))
        in_use = out in (folder, folder.parent) or not inputs.isdisjoint((folder, folder.parent))
        if MODEL_FILE.fullmatch(place.name) and (is_model or in_use):
            return True
    folders = (folder for given in inputs for folder in (given, *given.glob("*/")))
    return target.exists() and any(
        file.resolve() == target for folder in folders for file in model_files(folder)
    )


def _file_named(given: object) -> str | None:
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    return name if name and (name == "-" or os.path.exists(os.path.expanduser(name))) else None


@dataclass(frozen=True)
class Outputs:
    """Made before the work starts, so that none is wasted on a file that cannot be written."""

    save: PathLike | None
    html: PathLike | None
    force: bool
    source: object = None  # the models or results, which are protected if they are paths
    out: PathLike | None = None
    reads: Mapping[str, object] = field(default_factory=dict)  # by option: protected, and recorded
    csv: PathLike | None = None

    def __post_init__(self) -> None:
        given = {"--save": self.save, "--html": self.html, "--csv": self.csv}
        taken: dict[Path, str] = {}
        for option, path in given.items():
            if (
                path is not None
                and (first := taken.setdefault(self._checked(option, path), option)) != option
            ):
                raise HeadsmithError(
                    f"{first} and {option} are both {path}. Give each its own file."
                )

    @property
    def _inputs(self) -> dict[str, str | None]:
        return {
            option: str(given) if option == "toy" and is_stock(given) else _file_named(given)
            for option, given in self.reads.items()
            if given is not None and not (option == "tokens" and is_kind(given))
        }

    def _checked(self, option: str, path: PathLike) -> Path:
        """--force replaces old results, and never what the work depends on."""
        target = check_file(path, force=True)
        sources = self.source if isinstance(self.source, list) else [self.source]
        given = filter(None, (*map(_file_named, sources), *self._inputs.values()))
        inputs = {Path("/dev/stdin" if x == "-" else x).expanduser().resolve() for x in given}
        out = None if self.out is None else Path(self.out).expanduser().resolve()
        if target in inputs:
            clash = "which this command reads"
        elif out and out.is_relative_to(target):
            clash = "which --out needs as a folder"
        elif _belongs_to_a_model(Path(path).expanduser(), inputs, out):
            clash = "a file of the model"
        else:
            return check_file(path, self.force)
        raise HeadsmithError(f"{option} is {path}, {clash}. Choose another name.")

    def write(self, result: Kind) -> Kind:
        result.inputs |= self._inputs
        if self.save is not None:
            result.save(self.save, self.force)
        if self.html is not None:
            write_text(self.html, result.to_html(), self.force)
        if self.csv is not None:
            write_text(self.csv, cast(Comparison, result).to_csv(), self.force)
        return result


def require_no_strays(folder: Path, written: Set[str]) -> None:
    """Any file of a model that is not written over would be read as part of the new one."""
    refuse_to_mix(folder, {file.name for file in model_files(folder)} - written)


def refuse_to_mix(folder: Path, strays: Collection[str]) -> None:
    if strays:
        raise HeadsmithError(
            f"{folder} holds {min(strays)} of another run, which would be mixed with this "
            "one's files. Choose another folder, or move that out of it."
        )


def require_own_folder(folder: Path, source: "Model") -> None:
    """For a changed copy of `source`."""
    from headsmith.models.assembling import tokenizer_files

    if folder.resolve() in (*source.folders, Path(source.name).expanduser().resolve()):
        raise HeadsmithError(
            "--out is the source model, which is never changed. Choose another folder."
        )
    require_no_strays(folder, WEIGHT_FILES | tokenizer_files(source.vocabulary.tokenizer))
