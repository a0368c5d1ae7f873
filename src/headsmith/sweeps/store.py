"""Finished work on disk, each piece under a key of everything that its figures depend on."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from headsmith.files import write_text
from headsmith.results.base import Record

Kept = TypeVar("Kept", bound=Record)


@dataclass(frozen=True)
class Slot:
    path: Path | None = None  # with none, nothing is kept

    def get(self, kind: type[Kept]) -> Kept | None:
        try:
            return kind.model_validate_json(self.path.read_bytes()) if self.path else None
        except (FileNotFoundError, ValidationError):
            return None

    def put(self, record: Record) -> None:
        if self.path:
            write_text(self.path, record.model_dump_json(), force=True)


def slot_in(folder: Path, name: str, *key: object) -> Slot:
    """Work from other settings has other keys, so it is neither mixed in nor lost.

    Take it before the work starts: a model that changes meanwhile is then measured again.
    """
    digest, stem = hashlib.sha256(repr(key).encode()).hexdigest(), re.sub(r"[^\w.-]", "_", name)
    return Slot(folder / f"{stem[:40].lstrip('.')}-{digest[:16]}.json")


def stamp_of(folder: Path) -> str:
    """Changes when a file in the folder does."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return str([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])
