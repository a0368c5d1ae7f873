"""Options that several commands share, so that each is spelt and explained once."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def value(metavar: str, text: str, panel: str | None = None, default: str | None = None) -> Any:
    """`default` describes one that is worked out later."""
    return Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=default or True)


def flag(name: str, text: str, panel: str | None = None) -> Any:
    return Option(name, help=text, metavar="", rich_help_panel=panel)


Model = Annotated[str, Argument(help="A Hub id or a local folder.", metavar="MODEL")]
Revision = Annotated[str | None, value("NAME", "A branch, tag or commit on the Hub.", "Model")]
Device = Annotated[
    str | None, value("NAME", "cpu, cuda, cuda:N or mps.", "Model", "the best there is")
]
Dtype = Annotated[
    str | None,
    value("NAME", "float32, or bfloat16 or float16 if the answer holds.", "Model", "float32"),
]

Sequences = Annotated[int, value("N", "How many sequences.", "Probes")]
Length = Annotated[
    int | None, value("N", "Tokens in the repeated run.", "Probes", "24, if they fit")
]
Seed = Annotated[int, value("N", "Decides the tokens and gaps.", "Probes")]
Probe = Annotated[
    str, value("NAME", "varied changes the start and the gap; classic has neither.", "Probes")
]

Text = Annotated[
    Path | None,
    value("FILE", "Also measure on this text, JSON or CSV file; - is standard input.", "Text"),
]
Field = Annotated[
    str | None, value("NAME", "The field or column that holds the text.", "Text", "text")
]
Window = Annotated[
    int | None, value("N", "Tokens in each piece of the text.", "Text", "512, if they fit")
]
Prompts = Annotated[
    Path | None,
    value("FILE", "Also measure on this task: JSON or CSV with a prompt and an answer.", "Text"),
]
Circuit = Annotated[str | None, value("RESULT.json", "Take the heads from a saved find.")]

Out = Annotated[str, value("DIR", "The folder to write.")]
Json = Annotated[bool, flag("--json", "Print one JSON document and nothing else.", "Output")]
Save = Annotated[str | None, value("FILE", "Write the JSON document.", "Output")]
Html = Annotated[str | None, value("FILE", "Write a page that works offline.", "Output")]
Force = Annotated[bool, flag("--force", "Replace outputs that exist.", "Output")]
