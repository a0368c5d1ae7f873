"""The `save`, `html` and `force` options that every function has."""

from dataclasses import dataclass
from typing import TypeVar

from headsmith.api import display
from headsmith.errors import HeadsmithError
from headsmith.files import PathLike, check_file, write_text
from headsmith.results.base import Result

Kind = TypeVar("Kind", bound=Result)


@dataclass(frozen=True)
class Outputs:
    """Made before the work starts, so that none is wasted on a file that cannot be written."""

    save: PathLike | None
    html: PathLike | None
    force: bool

    def __post_init__(self) -> None:
        paths = [
            check_file(path, self.force) for path in (self.save, self.html) if path is not None
        ]
        if len(set(paths)) < len(paths):
            raise HeadsmithError(f"--save and --html are both {self.save}. Give each its own file.")

    def write(self, result: Kind) -> Kind:
        if self.save is not None:
            result.save(self.save, self.force)
        if self.html is not None:
            write_text(self.html, display.page(result), self.force)
        return result
