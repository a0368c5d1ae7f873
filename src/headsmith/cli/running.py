"""Call the function of the same name, and print its result or its complaint."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

import typer

import headsmith
from headsmith.errors import HeadsmithError, naming_machine_faults

_RESUMES = "The same command resumes."
_KEPT = {"timeline": _RESUMES, "compare": _RESUMES, "train": "Finished checkpoints are kept."}


def run(command: str, options: dict[str, Any]) -> None:
    from headsmith.views.status import showing_progress
    from headsmith.views.text import inert

    options = dict(options)
    as_json = options.pop("json", False)
    try:
        with naming_machine_faults():
            with showing_progress(), redirect_stdout(sys.stderr):  # Ray prints its warnings
                result = getattr(headsmith, command)(**options)
            _print(result, as_json)
    except BrokenPipeError:
        raise  # the reader has had enough, which typer takes quietly
    except (HeadsmithError, OSError) as error:
        _fail(f"Error: {error}", 1)
    except KeyboardInterrupt:
        kept = _KEPT.get(command, "") if options.get("out") else ""
        _fail(f"Interrupted. {kept}", 130)
    for option, name in (("save", "result"), ("html", "page"), ("csv", "table")):
        if path := options.get(option):
            print(inert(f"The {name} is in {Path(path).expanduser().resolve()}"), file=sys.stderr)


def _print(result: Any, as_json: bool) -> None:
    from headsmith.views.terminal import show

    try:
        if as_json:
            sys.stdout.buffer.write(result.to_json().encode() + b"\n")
        else:
            show(result)
        sys.stdout.flush()
    except OSError:
        # Or Python would try the rest again as it exits, and complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _fail(message: str, status: int) -> NoReturn:
    from headsmith.views.text import inert

    print(inert(" ".join(message.split())), file=sys.stderr)
    raise typer.Exit(status)
