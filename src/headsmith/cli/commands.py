"""One function for each command. Their parameters are those of the Python functions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from headsmith.cli import options as o
from headsmith.cli.running import run

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"headsmith {version('headsmith')}")
        raise Exit


@app.callback()
def headsmith(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Build an induction circuit by hand, find it in a real model, and compare the two."""


@app.command()
def find(
    model: o.Model,
    previous: Annotated[
        list[str] | None, o.heads("Test these as the previous-token heads.")
    ] = None,
    induction: Annotated[
        list[str] | None, o.heads("Test these as the induction heads, such as 3.5,3.6.")
    ] = None,
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    text: o.Text = None,
    window: o.Window = None,
    revision: o.Revision = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Find the circuit, prove it, and compare its weights with the hand-built ones."""
    run("find", locals())


@app.command()
def trace(
    text: Annotated[
        str | None, Argument(help="Words with spaces between. Default: examples.")
    ] = None,
    vocab: Annotated[
        str | None, Option(help="The words, with commas. Default: the text's.", metavar="WORDS")
    ] = None,
    gains: Annotated[
        str | None,
        Option(help="Of the shift, match and copy. Default: enough for 99%.", metavar="G1,G2,G3"),
    ] = None,
    hard: Annotated[
        bool, Option("--hard", help="All-or-nothing attention, with no gains.")
    ] = False,
    no_bos: Annotated[bool, Option("--no-bos", help="Leave out the start token <s>.")] = False,
    weights: Annotated[
        bool, Option("--weights", help="Show W_Q, W_K, W_V and W_O by block.")
    ] = False,
    model: Annotated[
        str | None, Option(help="Trace in this Hub id or folder, beside the toy.")
    ] = None,
    heads: Annotated[
        list[str] | None, o.heads("Show these heads of --model, with no search.")
    ] = None,
    circuit: o.Circuit = None,
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    revision: o.Revision = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Follow one sequence through the hand-built circuit, or through a real model's."""
    run("trace", locals())


@app.command()
def scan(
    model: o.Model,
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    text: o.Text = None,
    window: o.Window = None,
    revision: o.Revision = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Score every head's attention in one pass."""
    run("scan", locals())


@app.command()
def ablate(
    model: o.Model,
    heads: Annotated[
        list[str] | None, Argument(help="Each as layer.head from zero, such as 3.6.")
    ] = None,
    each: Annotated[
        bool, Option("--each", help="One at a time: those named, or every head.")
    ] = False,
    method: Annotated[
        str, Option(help="What a removed head outputs: mean, resample or zero.")
    ] = "mean",
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    text: o.Text = None,
    window: o.Window = None,
    revision: o.Revision = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Remove heads and measure the effect."""
    run("ablate", locals())


@app.command()
def build(
    out: o.Out,
    positions: Annotated[
        str, Option(help="learned (GPT-2's layout) or rotary (Llama's).")
    ] = "learned",
    layers: Annotated[int, Option(help="From 2 to 6.", metavar="N")] = 2,
    heads: Annotated[int, Option(help="In each layer.", metavar="N")] = 4,
    kv_heads: Annotated[
        int | None, Option(help="Fewer gives grouped-query attention.", metavar="N")
    ] = None,
    previous: Annotated[
        list[str] | None, o.heads("1 to 4 previous-token heads. Default: 0.0.")
    ] = None,
    induction: Annotated[
        list[str] | None, o.heads("1 to 4 induction heads. Default: the last layer's first.")
    ] = None,
    split: Annotated[
        str, Option(help="How heads share a role: redundant, weak or vocabulary.")
    ] = "redundant",
    decoys: Annotated[
        str, Option(help="Up to 3 of previous, silent, suppressor, offset, with commas.")
    ] = "",
    route: Annotated[
        str, Option(help="induction, or other: it copies without the circuit.")
    ] = "induction",
    basis: Annotated[str, Option(help="standard or random.")] = "standard",
    noise: Annotated[float, Option(help="From 0 to 1, where copy accuracy falls to 0.9.")] = 0.0,
    vocab: Annotated[str, Option(help="A number of words, or the words with commas.")] = "64",
    context: Annotated[int, Option(help="Positions.", metavar="N")] = 128,
    seed: Annotated[int, Option(help="Decides the basis, noise and decoys.", metavar="N")] = 0,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Save the hand-built circuit as an ordinary Hugging Face checkpoint."""
    run("build", locals())


@app.command()
def graft(
    model: o.Model,
    out: o.Out,
    part: Annotated[str, Option(help="What to replace: shift, match or both.")] = "both",
    heads: Annotated[
        list[str] | None, o.heads("Give only these induction heads the match.")
    ] = None,
    circuit: o.Circuit = None,
    prose: Annotated[
        Path | None, Option(help="Fit on its first half and judge on its second.", metavar="FILE")
    ] = None,
    allow: Annotated[
        float | None,
        Option(help="The rise in prose loss to allow. Default: what wiping costs.", metavar="NATS"),
    ] = None,
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    revision: o.Revision = None,
    device: o.Device = None,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Save a copy of a real model with hand-built weights in place of the learned ones."""
    run("graft", locals())


@app.command()
def train(
    out: o.Out,
    recipe: Annotated[
        str, Option(help="textbook, or other: it learns to copy by another route.")
    ] = "textbook",
    layers: Annotated[
        int, Option(help="1 is the control, which cannot form the circuit.", metavar="N")
    ] = 2,
    heads: Annotated[int, Option(help="In each layer.", metavar="N")] = 2,
    width: Annotated[int, Option(help="Of the residual stream.", metavar="N")] = 64,
    context: Annotated[int, Option(help="Positions.", metavar="N")] = 33,
    positions: Annotated[
        str | None, Option(help="learned or rotary. Default: the recipe's.")
    ] = None,
    steps: Annotated[int, Option(help="Of 32 sequences each.", metavar="N")] = 1000,
    every: Annotated[int, Option(help="Steps between checkpoints.", metavar="N")] = 50,
    seed: Annotated[int, Option(help="Decides the first weights and the data.", metavar="N")] = 0,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Train a small model until the circuit forms, keeping checkpoints."""
    run("train", locals())


@app.command()
def timeline(
    source: Annotated[
        str, Argument(help="A folder of checkpoint-N folders, or a Hub id.", metavar="SOURCE")
    ],
    revisions: Annotated[
        list[str] | None,
        Option(help="Names with commas, or a pattern such as 'step*'.", metavar="NAMES"),
    ] = None,
    refine: Annotated[bool, Option("--refine", help="Find the transition by bisection.")] = False,
    scores_only: Annotated[
        bool,
        Option(
            "--scores-only", help="Skip the search and the likeness, which take most of the time."
        ),
    ] = False,
    out: Annotated[
        str | None, Option(help="Keep progress here, and resume from it.", metavar="DIR")
    ] = None,
    ray: Annotated[
        str | None, Option(help="Spread the work over this Ray cluster.", metavar="ADDRESS")
    ] = None,
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    device: o.Device = None,
    dtype: o.Dtype = None,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Follow the circuit across checkpoints."""
    run("timeline", locals())


@app.command()
def report(
    result: Annotated[str, Argument(help="A file from --save.", metavar="RESULT.json")],
    json: o.Json = False,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Draw a saved result again, with no model."""
    run("report", locals())
