"""Output that is either whole or not there, and never replaces anything unasked."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from headsmith.errors import HeadsmithError, naming_machine_faults

PathLike = str | os.PathLike[str]
_SCRATCH = ".headsmith-"
MODEL_FILE = re.compile(
    r"""((generation_|tokenizer_|adapter_)?config | tokenizer | vocab | special_tokens_map
        | added_tokens | chat_template | trainer_state | .*\.index)\.json
      | (merges|vocab)\.txt | (tokenizer|spiece)\.model | chat_template\.jinja
      | additional_chat_templates | .*\.(safetensors|bin|pt|pth)""",
    re.VERBOSE,
)


def check_file(path: PathLike, force: bool) -> Path:
    """Refuse now what could not be written later."""
    target = Path(path).expanduser()
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise HeadsmithError(f"{target} is a folder. Give the name of a file.")
    if target.exists() and not target.is_file():
        raise HeadsmithError(f"{target} is not a regular file. Give the name of a file.")
    if target.exists() and not force:
        raise HeadsmithError(f"{target} exists. Choose another name, or add --force to replace it.")
    _check_parent(target)
    return target.resolve()


def check_folder(path: PathLike, force: bool) -> Path:
    target = Path(path).expanduser()
    if target.exists() and not target.is_dir():
        raise HeadsmithError(f"{target} is a file. Give the name of a folder.")
    held = (
        [x for x in target.iterdir() if not x.name.startswith(_SCRATCH)] if target.exists() else []
    )
    if held and not force:
        raise HeadsmithError(
            f"{target} is not empty: it holds {min(held).name}. Choose another folder, or add "
            "--force to write into it."
        )
    _check_parent(target.resolve() / "child")
    return target


def model_files(folder: Path) -> list[Path]:
    """Those that transformers or the Trainer could read as part of a model in this folder."""
    return sorted(x for x in folder.glob("*") if MODEL_FILE.fullmatch(x.name))


def _check_parent(target: Path) -> None:
    nearest = next(parent for parent in target.absolute().parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise HeadsmithError(f"Cannot write in {nearest}. Choose a folder that you can write to.")


def write_text(path: PathLike, text: str, force: bool = False) -> Path:
    target = check_file(path, force)
    with naming_machine_faults(), staged(target.parent) as scratch:
        (scratch / target.name).write_text(text, encoding="utf-8")
    return target


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only if the block succeeds."""
    folder = folder.resolve()
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    ours = f"{_SCRATCH}{platform.node()}-"
    _clear_abandoned(nearest, ours)
    with tempfile.TemporaryDirectory(prefix=f"{ours}{os.getpid()}-", dir=nearest) as name:
        scratch = Path(name, "files")  # the temporary folder itself is closed to other users
        scratch.mkdir()
        yield scratch
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # another process may have made it meanwhile
                scratch.replace(folder)
        for file in sorted(path for path in scratch.rglob("*") if path.is_file()):
            destination = folder / file.relative_to(scratch)
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.replace(destination)


def _clear_abandoned(folder: Path, prefix: str) -> None:
    """Scratch folders of this machine's processes that were killed outright."""
    import psutil

    for path in folder.glob(f"{_SCRATCH}*"):
        owner = re.match(rf"{re.escape(prefix)}(\d+)-[^-]*$", path.name)
        if owner and not psutil.pid_exists(int(owner[1])):
            shutil.rmtree(path, ignore_errors=True)
