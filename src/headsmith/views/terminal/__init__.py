"""A short account of each result, for a terminal."""

import io
from importlib import import_module

from rich.console import Console

from headsmith.results.base import Result


def show(result: Result, console: Console | None = None) -> None:
    """Each kind of result has a module of the same name, loaded only when it is needed."""
    console = console or Console()
    for part in import_module(f"{__name__}.{result.view_name}").parts(result):
        console.print(part)


def as_text(result: Result) -> str:
    buffer = io.StringIO()
    show(result, Console(file=buffer, width=100, color_system=None, force_jupyter=False))
    return buffer.getvalue()
