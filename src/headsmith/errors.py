"""The exception that stands for a user's mistake, and its kind for a machine's fault."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real


class HeadsmithError(ValueError):
    """Something that the caller can put right. The message gives the cause and the fix."""


class MachineFault(HeadsmithError):
    """The cause is in this machine, its connection or an option, and says nothing of a model."""


# torch, safetensors and the loader of shared libraries tell these apart only in words.
_NO_MEMORY = re.compile(
    "out of memory|can(no|')t allocate memory|not enough memory|bad_alloc|failed to map segment"
    "|can't start new thread",
    re.IGNORECASE,
)
_NO_DISK = re.compile("No space left on device|Disk quota exceeded|File too large")
_SYSTEM_ERRORS = (errno.EACCES, errno.EIO, errno.EMFILE, errno.ENFILE, errno.EROFS, errno.ESTALE)


def _machine_fault(error: BaseException) -> str | None:
    said = first_line(error)
    if isinstance(error, MemoryError) or _NO_MEMORY.search(said):
        return (
            f"The memory ran out ({said}). Close other programs, raise this process's limit, or "
            "use another --device or a smaller model."
        )
    if disk := _NO_DISK.search(said):
        return f"The disk is full ({disk[0]}). Free some space, or write to another disk."
    if isinstance(error, OSError) and error.errno in _SYSTEM_ERRORS:
        return f"The system refused a file ({said}). Check its permissions and its disk."
    return None


@contextmanager
def naming_machine_faults() -> Iterator[None]:
    """Also where one was first taken for something else, such as a damaged file."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause:
            if not isinstance(cause, HeadsmithError) and (fault := _machine_fault(cause)):
                raise MachineFault(fault) from error
            cause = cause.__cause__
        raise


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def refuse_unused(reason: str, **options: object) -> None:
    """An option that would do nothing is a mistake. Those not given are None or False."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise HeadsmithError(f"--{name.replace('_', '-')} {reason}. Drop it.")


def require_range(
    name: str, value: float, low: int, high: int | None = None, whole: bool = True
) -> None:
    if not isinstance(value, Integral if whole else Real):
        kind = "whole number" if whole else "number"
        raise HeadsmithError(f"--{name} is {value!r}, but must be a {kind}.")
    if not (low <= value and (high is None or value <= high)):
        allowed = f"at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise HeadsmithError(f"--{name} is {value}, but must be {allowed}.")


def require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise HeadsmithError(f"--{name} is {value!r}, but must be one of: {', '.join(choices)}.")
