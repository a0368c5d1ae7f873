"""A short account of each result, for a terminal."""

import io
import re
from importlib import import_module

from rich.console import Console

from headsmith.results.base import ModelResult, Result
from headsmith.views.terminal.pieces import line
from headsmith.views.text import cautions


def show(result: Result) -> None:
    console = Console()
    if console.is_terminal:
        _print(result, console)
    else:
        console.out(as_text(result, console.width), end="", highlight=False)


def as_text(result: Result, width: int = 100) -> str:
    buffer = io.StringIO()
    _print(result, Console(file=buffer, width=width, color_system=None, force_jupyter=False))
    return re.sub(" +\n", "\n", buffer.getvalue())  # tables pad their last column


def _print(result: Result, console: Console) -> None:
    """Each kind of result has a module of the same name, loaded only when it is needed."""
    title, *rest = import_module(f"{__name__}.{result.view_name}").parts(result)
    warnings = cautions(result.model) if isinstance(result, ModelResult) else []
    for part in (title, *(line(text, "yellow") for text in warnings), *rest):
        console.print(part)
