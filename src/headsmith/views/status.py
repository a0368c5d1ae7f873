"""A line of progress on standard error."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from headsmith import progress
from headsmith.views.text import inert

_REDRAW, _LOG = 0.1, 5.0  # seconds between updates: in place, and as lines of a log


def interactive() -> bool:
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


@contextmanager
def showing_progress() -> Iterator[None]:
    in_place, last, shown = interactive(), time.monotonic(), ""

    def draw(line: str) -> None:
        nonlocal shown
        text = f"\r{line.ljust(len(shown))}\r{line}" if in_place else line + "\n"
        print(text, end="", file=sys.stderr, flush=True)
        shown = line

    def listen(activity: str, done: int, total: int | None) -> None:
        nonlocal last
        # A step with no count may be long and say nothing more, so a terminal shows it at once.
        wait = (_REDRAW if total else 0) if in_place else _LOG
        if time.monotonic() - last >= wait or activity.startswith("Downloading"):
            last, count = time.monotonic(), f" {done}/{total}" if total else ""
            draw(inert(f"{activity}…{count}")[: shutil.get_terminal_size().columns - 1])

    try:
        with progress.listening(listen):
            yield
    finally:
        if in_place and shown:
            draw("")
