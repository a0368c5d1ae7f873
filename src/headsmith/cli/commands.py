"""One function for each command. Their parameters are those of the Python functions."""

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
    revision: o.Revision = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    json: o.Json = False,
    save: o.Save = None,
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
    json: o.Json = False,
    save: o.Save = None,
    force: o.Force = False,
) -> None:
    """Follow one sequence through the hand-built circuit, step by step."""
    run("trace", locals())


@app.command()
def scan(
    model: o.Model,
    sequences: o.Sequences = 8,
    length: o.Length = None,
    seed: o.Seed = 0,
    probe: o.Probe = "varied",
    revision: o.Revision = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    json: o.Json = False,
    save: o.Save = None,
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
    revision: o.Revision = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    json: o.Json = False,
    save: o.Save = None,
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
    force: o.Force = False,
) -> None:
    """Save the hand-built circuit as an ordinary Hugging Face checkpoint."""
    run("build", locals())
