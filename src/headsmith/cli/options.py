"""Options that several commands share, so that each is spelt and explained once."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


Model = Annotated[str, Argument(help="A Hub id or a local folder.", metavar="MODEL")]
Revision = Annotated[str | None, _option("Model", "A branch, tag or commit on the Hub.")]
Device = Annotated[
    str | None, _option("Model", "cpu, cuda, cuda:N or mps. Default: the best there is.")
]
Dtype = Annotated[
    str | None,
    _option("Model", "float32 (the default), or bfloat16 or float16 if the answer holds."),
]

Sequences = Annotated[int, _option("Probes", "How many sequences.", metavar="N")]
Length = Annotated[
    int | None,
    _option("Probes", "Tokens in the repeated run. Default: 24, if they fit.", metavar="N"),
]
Seed = Annotated[int, _option("Probes", "Decides the tokens and gaps.", metavar="N")]
Probe = Annotated[
    str, _option("Probes", "varied changes the start and the gap; classic has neither.")
]

Text = Annotated[
    Path | None,
    _option(
        "Text", "Also measure on this text or JSON Lines file; - is standard input.", metavar="FILE"
    ),
]
Window = Annotated[
    int | None,
    _option("Text", "Tokens in each piece of the text. Default: 512, if they fit.", metavar="N"),
]
Circuit = Annotated[
    str | None, Option(help="Take the heads from a saved find.", metavar="RESULT.json")
]

Out = Annotated[str, Option(help="The folder to write.", metavar="DIR")]
Json = Annotated[bool, _option("Output", "Print one JSON document and nothing else.", "--json")]
Save = Annotated[str | None, _option("Output", "Write the JSON document.", metavar="FILE")]
Html = Annotated[str | None, _option("Output", "Write a page that works offline.", metavar="FILE")]
Force = Annotated[bool, _option("Output", "Replace files that exist.", "--force")]


def heads(text: str) -> Any:
    return Option(help=text, metavar="HEADS")
