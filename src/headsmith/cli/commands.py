"""One function for each command. Their parameters are those of the Python functions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from headsmith.cli import options as o
from headsmith.cli.options import flag, value
from headsmith.cli.running import run

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"headsmith {version('headsmith')}")
        raise Exit


@app.callback()
def headsmith(
    version: Annotated[
        bool, Option("--version", help="Print the version.", metavar="", callback=_print_version)
    ] = False,
) -> None:
    """Build an induction circuit by hand, find it in a real model, and compare the two."""


@app.command(epilog="Example: headsmith find EleutherAI/pythia-70m --html pythia.html")
def find(
    model: o.Model,
    previous: Annotated[
        list[str] | None, value("HEADS", "Test these as the previous-token heads.")
    ] = None,
    induction: Annotated[
        list[str] | None, value("HEADS", "Test these as the induction heads, such as 3.5,3.6.")
    ] = None,
    prompts: o.Prompts = None,
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    text: o.Text = None,
    field: o.Field = None,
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


@app.command(epilog='Example: headsmith trace "banana apple cherry banana" --weights')
def trace(
    text: Annotated[
        str | None,
        Argument(
            help="Words with spaces between, in quotes.", metavar="TEXT", show_default="examples"
        ),
    ] = None,
    vocab: Annotated[
        str | None, value("WORDS", "The words, with commas.", default="the text's")
    ] = None,
    gains: Annotated[
        str | None,
        value("G1,G2,G3", "The gains of the shift, match and copy.", default="enough for 99%"),
    ] = None,
    hard: Annotated[bool, flag("--hard", "All-or-nothing attention, with no gains.")] = False,
    no_bos: Annotated[bool, flag("--no-bos", "Leave out the start token <s>.")] = False,
    weights: Annotated[bool, flag("--weights", "Show W_Q, W_K, W_V and W_O by block.")] = False,
    model: Annotated[
        str | None, value("MODEL", "Trace in this Hub id or folder, beside the toy.")
    ] = None,
    heads: Annotated[
        list[str] | None, value("HEADS", "Show these heads of --model, with no search.")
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


@app.command(epilog="Example: headsmith scan EleutherAI/pythia-70m")
def scan(
    model: o.Model,
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    text: o.Text = None,
    field: o.Field = None,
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


@app.command(epilog="Example: headsmith ablate EleutherAI/pythia-70m 3.5 3.6")
def ablate(
    model: o.Model,
    heads: Annotated[
        list[str] | None,
        Argument(help="Each as layer.head from zero, such as 3.6.", metavar="HEADS"),
    ] = None,
    each: Annotated[bool, flag("--each", "One at a time: those named, or every head.")] = False,
    method: Annotated[
        str, value("NAME", "What a removed head outputs: mean, resample or zero.")
    ] = "mean",
    scale: Annotated[
        float, value("F", "Multiply the heads' departure from that by F; 0 removes them.")
    ] = 0.0,
    circuit: o.Circuit = None,
    out: Annotated[str | None, value("DIR", "Save the edited model as a checkpoint.")] = None,
    prompts: o.Prompts = None,
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    text: o.Text = None,
    field: o.Field = None,
    window: o.Window = None,
    revision: o.Revision = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Remove heads, measure the effect, and save the model without them."""
    run("ablate", locals())


@app.command(epilog="Example: headsmith build --out planted --positions rotary")
def build(
    out: o.Out,
    positions: Annotated[
        str, value("NAME", "learned (GPT-2's layout) or rotary (Llama's).")
    ] = "learned",
    layers: Annotated[int, value("N", "How many layers, from 2 to 6.")] = 2,
    heads: Annotated[int, value("N", "Heads in each layer.")] = 4,
    kv_heads: Annotated[
        int | None, value("N", "Key heads in each layer; fewer than --heads share their keys.")
    ] = None,
    previous: Annotated[
        list[str] | None, value("HEADS", "1 to 4 previous-token heads.", default="0.0")
    ] = None,
    induction: Annotated[
        list[str] | None,
        value("HEADS", "1 to 4 induction heads.", default="the last layer's first"),
    ] = None,
    split: Annotated[
        str, value("NAME", "How heads share a role: redundant, weak or vocabulary.")
    ] = "redundant",
    decoys: Annotated[
        str, value("NAMES", "Up to 3 of previous, silent, suppressor, offset, with commas.")
    ] = "",
    route: Annotated[
        str, value("NAME", "induction, or other: it copies without the circuit.")
    ] = "induction",
    basis: Annotated[str, value("NAME", "The stream's axes: standard or random.")] = "standard",
    noise: Annotated[float, value("X", "From 0 to 1, where copy accuracy falls to 0.9.")] = 0.0,
    vocab: Annotated[str, value("WORDS", "A number of words, or the words with commas.")] = "64",
    context: Annotated[int, value("N", "The most positions that it can read.")] = 128,
    seed: Annotated[int, value("N", "Decides the basis, noise and decoys.")] = 0,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Save the hand-built circuit as an ordinary Hugging Face checkpoint."""
    run("build", locals())


@app.command(epilog="Example: headsmith graft EleutherAI/pythia-70m --out grafted --part shift")
def graft(
    model: o.Model,
    out: o.Out,
    part: Annotated[str, value("NAME", "What to replace: shift, match or both.")] = "both",
    heads: Annotated[
        list[str] | None, value("HEADS", "Give only these induction heads the match.")
    ] = None,
    circuit: o.Circuit = None,
    prose: Annotated[
        Path | None, value("FILE", "Fit on its first half and judge on its second.")
    ] = None,
    field: o.Field = None,
    allow: Annotated[
        float | None, value("NATS", "The rise in prose loss to allow.", default="what wiping costs")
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


@app.command(epilog="Example: headsmith train --out run")
def train(
    out: o.Out,
    recipe: Annotated[
        str, value("NAME", "textbook, or other: it learns to copy by another route.")
    ] = "textbook",
    layers: Annotated[int, value("N", "1 is the control, which cannot form the circuit.")] = 2,
    heads: Annotated[int, value("N", "Heads in each layer.")] = 2,
    width: Annotated[int, value("N", "The width of the residual stream.")] = 64,
    context: Annotated[int, value("N", "Positions in each training sequence.")] = 33,
    positions: Annotated[
        str | None, value("NAME", "learned or rotary.", default="the recipe's")
    ] = None,
    steps: Annotated[int, value("N", "Training steps, of 32 sequences each.")] = 1000,
    every: Annotated[int, value("N", "Steps between checkpoints.")] = 50,
    seed: Annotated[int, value("N", "Decides the first weights and the data.")] = 0,
    json: o.Json = False,
    save: o.Save = None,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Train a small model until the circuit forms, keeping checkpoints."""
    run("train", locals())


@app.command(epilog="Example: headsmith timeline run --html run.html")
def timeline(
    source: Annotated[
        str, Argument(help="A folder of checkpoint-N folders, or a Hub id.", metavar="SOURCE")
    ],
    revisions: Annotated[
        list[str] | None,
        value("NAMES", "The checkpoints to open: names with commas, or a pattern such as 'step*'."),
    ] = None,
    refine: Annotated[bool, flag("--refine", "Find the transition by bisection.")] = False,
    scores_only: Annotated[
        bool,
        flag("--scores-only", "Skip the search and the likeness, which take most of the time."),
    ] = False,
    out: Annotated[str | None, value("DIR", "Keep progress here, and resume from it.")] = None,
    ray: Annotated[str | None, value("ADDRESS", "Spread the work over this Ray cluster.")] = None,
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


@app.command(epilog="Example: headsmith report found.json --html found.html")
def report(
    result: Annotated[str, Argument(help="A file from --save.", metavar="RESULT.json")],
    json: o.Json = False,
    html: o.Html = None,
    force: o.Force = False,
) -> None:
    """Draw a saved result again, with no model."""
    run("report", locals())
