"""The `save` and `force` options that every function has."""

from dataclasses import dataclass
from typing import TypeVar

from headsmith.files import PathLike, check_file
from headsmith.results.base import Result

Kind = TypeVar("Kind", bound=Result)


@dataclass(frozen=True)
class Outputs:
    """Made before the work starts, so that none is wasted on a file that cannot be written."""

    save: PathLike | None
    force: bool

    def __post_init__(self) -> None:
        if self.save is not None:
            check_file(self.save, self.force)

    def write(self, result: Kind) -> Kind:
        if self.save is not None:
            result.save(self.save, self.force)
        return result
