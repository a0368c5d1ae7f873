"""Each command takes its parameters and their defaults from the Python function of its name."""

from collections.abc import Callable, Container
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer
from typer.core import TyperCommand, TyperGroup

import headsmith
from headsmith.cli.options import COMMANDS, SHARED
from headsmith.cli.running import run

_PYTHON_ONLY = ("tokenizer", "more")


class _PlainHelp:
    """Typer would show --help as taking a <bool>."""

    def get_help_option(self, ctx: Any) -> Any:
        option = super().get_help_option(ctx)  # type: ignore[misc]
        option.metavar = ""
        return option


class _Command(_PlainHelp, TyperCommand):
    pass


class _Group(_PlainHelp, TyperGroup):
    pass


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"headsmith {version('headsmith')}")
        raise Exit


def _headsmith(
    version: Annotated[
        bool, Option("--version", help="Print the version.", metavar="", callback=_print_version)
    ] = False,
) -> None:
    """Build an induction circuit by hand, find it in a real model, and compare the two."""


def _parameter(command: str, name: str, default: Any) -> Parameter:
    panels = [("Options", COMMANDS[command].own), *SHARED.items()]
    panel, option = next((panel, options[name]) for panel, options in panels if name in options)
    shown: dict[str, Any] = {
        "help": option.help,
        "metavar": option.metavar,
        "show_default": option.default or True,
    }
    declared = (
        Argument(**shown)
        if option.positional
        else Option(f"--{name.replace('_', '-')}", rich_help_panel=panel, **shown)
    )
    return Parameter(
        name,
        Parameter.KEYWORD_ONLY,
        default="" if default == () else default,
        annotation=Annotated[option.type, declared],
    )


def _callback(command: str, with_options: bool) -> Callable[..., None]:
    def call(**options: Any) -> None:
        run(command, options)

    defaults: dict[str, Any] = {}
    if with_options:
        parameters = signature(getattr(headsmith, command)).parameters
        defaults = {name: p.default for name, p in parameters.items() if name not in _PYTHON_ONLY}
        defaults["json"] = False
    listed = [_parameter(command, name, default) for name, default in defaults.items()]
    call.__signature__ = Signature(listed)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in listed}
    return call


def application(wanted: Container[str] = COMMANDS) -> Typer:
    """Only the `wanted` commands get their options, since each has to import its function."""
    app = Typer(
        cls=_Group,
        callback=_headsmith,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for name, command in COMMANDS.items():
        epilog = f"Example: headsmith {name} {command.example}"
        register = app.command(name, cls=_Command, help=command.summary, epilog=epilog)
        register(_callback(name, name in wanted))
    return app
