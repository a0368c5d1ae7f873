"""Finished checkpoints on disk, each under a key of everything that its figures depend on."""

import hashlib
from pathlib import Path

from pydantic import ValidationError

from headsmith.files import write_text
from headsmith.results.timeline import Point
from headsmith.timelines.sources import Checkpoint


class Store:
    """Work from other settings has other keys, so it is neither mixed in nor lost."""

    def __init__(self, folder: Path | None, settings: object) -> None:
        self.folder, self.settings = folder, settings
        self._paths: dict[str, Path] = {}

    def get(self, checkpoint: Checkpoint) -> Point | None:
        if self.folder is None:
            return None
        # Stamped before it is measured: a checkpoint that changes meanwhile is measured again.
        key = hashlib.sha256(
            repr((self.settings, checkpoint, checkpoint.stamp())).encode()
        ).hexdigest()
        path = self._paths[checkpoint.name] = (
            self.folder / f"step-{checkpoint.step}-{key[:16]}.json"
        )
        try:
            return Point.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def put(self, point: Point) -> None:
        if self.folder is not None and point.status != "missing":  # a gap may be mended
            write_text(self._paths[point.name], point.model_dump_json(), force=True)
