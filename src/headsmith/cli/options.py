"""How each parameter of the Python functions is typed and explained on the command line.

Names, order and defaults come from those functions, so an option is declared here once.
"""

from pathlib import Path
from typing import Any, NamedTuple


class Option(NamedTuple):
    metavar: str  # empty for a flag
    help: str
    type: Any = str
    default: str | None = None  # in words, for one that is worked out later
    positional: bool = False


def flag(text: str) -> Option:
    return Option("", text, bool)


def count(text: str, default: str | None = None) -> Option:
    return Option("N", text, int, default)


def heads(text: str, default: str | None = None) -> Option:
    return Option("HEADS", text, list[str], default)


# By the panel of --help that they stand in.
SHARED = {
    "Options": {
        "model": Option("MODEL", "A Hub id or a local folder.", positional=True),
        "circuit": Option("RESULT.json", "Take the heads from a saved find."),
        "out": Option("DIR", "The folder to write."),
        "ray": Option("ADDRESS", "Spread the work over this Ray cluster."),
        "toy": Option("NAME|FILE", "Another hand-built circuit; `headsmith toy` lists some."),
    },
    "Probes": {
        "sequences": count("How many sequences."),
        "length": count("Tokens in the repeated run.", "24, if they fit"),
        "seed": count("Decides the tokens and gaps."),
        "probe": Option("NAME", "varied changes the start and the gap; classic has neither."),
        "tokens": Option(
            "KIND|FILE",
            "common, rare, capitalised, numbers, punctuation, non-ascii, any, or a text's tokens.",
        ),
    },
    "Your own data": {
        "prompts": Option(
            "FILE", "Also measure on this task: JSON or CSV with a prompt and an answer.", Path
        ),
        "text": Option(
            "FILE", "Also measure on this text, JSON or CSV file; - is standard input.", Path
        ),
        "field": Option("NAME", "The field or column that holds the text.", default="text"),
        "window": count("Tokens in each piece of the text.", "512, if they fit"),
    },
    "Model": {
        "revision": Option("NAME", "A branch, tag or commit on the Hub."),
        "device": Option("NAME", "cpu, cuda, cuda:N or mps.", default="the best there is"),
        "dtype": Option(
            "NAME", "float32, or bfloat16 or float16 if the answer holds.", default="float32"
        ),
    },
    "Output": {
        "json": flag("Print one JSON document and nothing else."),
        "csv": Option("FILE", "Write the table for a spreadsheet."),
        "save": Option("FILE", "Write the JSON document."),
        "html": Option("FILE", "Write a page that works offline."),
        "force": flag("Replace outputs that exist."),
    },
}


class Command(NamedTuple):
    summary: str
    example: str
    own: dict[str, Option] = {}  # these come before the shared options of the same name


COMMANDS = {
    "find": Command(
        "Find the circuit, prove it, and compare its weights with the hand-built ones.",
        "EleutherAI/pythia-70m --html pythia.html",
        {
            "previous": heads("Test these as the previous-token heads."),
            "induction": heads("Test these as the induction heads, such as 3.5,3.6."),
        },
    ),
    "trace": Command(
        "Follow one sequence through the hand-built circuit, or through a real model's.",
        '"banana apple cherry banana" --weights',
        {
            "text": Option("TEXT", "Words with spaces between, in quotes.", str, "examples", True),
            "vocab": Option("WORDS", "The words, with commas.", default="the text's"),
            "gains": Option(
                "G1,G2,G3", "The gains of the shift, match and copy.", default="enough for 99%"
            ),
            "hard": flag("All-or-nothing attention, with no gains."),
            "no_bos": flag("Leave out the start token <s>."),
            "weights": flag("Show W_Q, W_K, W_V and W_O by block."),
            "model": Option("MODEL", "Trace in this Hub id or folder, beside the toy."),
            "heads": heads("Show these heads of --model, with no search."),
        },
    ),
    "toy": Command(
        "Print a hand-built circuit as a file to edit, or list those that ship.",
        "two-token",
        {"name": Option("NAME", "A toy that ships, or a file.", positional=True)},
    ),
    "scan": Command("Score every head's attention in one pass.", "EleutherAI/pythia-70m"),
    "ablate": Command(
        "Remove heads, measure the effect, and save the model without them.",
        "EleutherAI/pythia-70m 3.5 3.6",
        {
            "heads": heads("Each as layer.head from zero, such as 3.6.")._replace(positional=True),
            "each": flag("One at a time: those named, or every head."),
            "method": Option("NAME", "What a removed head outputs: mean, resample or zero."),
            "scale": Option(
                "F", "Multiply the heads' departure from that by F; 0 removes them.", float
            ),
            "out": Option("DIR", "Save the edited model as a checkpoint."),
        },
    ),
    "build": Command(
        "Save the hand-built circuit as an ordinary Hugging Face checkpoint.",
        "--out planted --positions rotary",
        {
            "positions": Option("NAME", "learned (GPT-2's layout) or rotary (Llama's)."),
            "layers": count("How many layers, from 2 to 6."),
            "heads": count("Heads in each layer."),
            "kv_heads": count("Key heads in each layer; fewer than --heads share their keys."),
            "previous": heads("1 to 4 previous-token heads.", "0.0"),
            "induction": heads("1 to 4 induction heads.", "the last layer's first"),
            "split": Option("NAME", "How heads share a role: redundant, weak or vocabulary."),
            "decoys": Option(
                "NAMES", "Up to 3 of previous, silent, suppressor, offset, with commas."
            ),
            "route": Option("NAME", "induction, or other: it copies without the circuit."),
            "basis": Option("NAME", "The stream's axes: standard or random."),
            "noise": Option("X", "From 0 to 1, where copy accuracy falls to 0.9.", float),
            "vocab": Option(
                "WORDS", "A number of words, or the words with commas.", default="64, or the toy's"
            ),
            "context": count("The most positions that it can read."),
            "seed": count("Decides the basis, noise and decoys."),
        },
    ),
    "graft": Command(
        "Save a copy of a real model with hand-built weights in place of the learned ones.",
        "EleutherAI/pythia-70m --out grafted --part shift",
        {
            "part": Option(
                "NAME", "What to replace: shift, match, both of those, copy, or toy for all three."
            ),
            "heads": heads("Graft only these induction heads."),
            "prose": Option("FILE", "Tune on its first half and judge on its second.", Path),
            "allow": Option("NATS", "The rise in prose loss to allow.", float, "what wiping costs"),
        },
    ),
    "train": Command(
        "Train a small model until the circuit forms, keeping checkpoints.",
        "--out run",
        {
            "recipe": Option("NAME", "textbook, or other: it learns to copy by another route."),
            "layers": count("1 is the control, which cannot form the circuit."),
            "heads": count("Heads in each layer."),
            "width": count("The width of the residual stream."),
            "context": count("Positions in each training sequence."),
            "positions": Option("NAME", "learned or rotary.", default="the recipe's"),
            "steps": count("Training steps, of 32 sequences each."),
            "every": count("Steps between checkpoints."),
            "seed": count("Decides the first weights and the data."),
        },
    ),
    "timeline": Command(
        "Follow the circuit across checkpoints.",
        "run --html run.html",
        {
            "source": Option(
                "SOURCE", "A folder of checkpoint-N folders, or a Hub id.", positional=True
            ),
            "revisions": Option(
                "NAMES",
                "The checkpoints to open: names with commas, or a pattern such as 'step*'.",
                list[str],
            ),
            "refine": flag("Find the transition by bisection."),
            "scores_only": flag("Skip the search and the likeness, which take most of the time."),
            "out": Option("DIR", "Keep progress here, and resume from it."),
        },
    ),
    "compare": Command(
        "Set models, or saved results of find, side by side.",
        "EleutherAI/pythia-14m EleutherAI/pythia-70m found.json --html compared.html",
        {
            "sources": Option(
                "SOURCE…",
                "Hub ids (or ID@REVISION), folders, or files from find --save.",
                list[str],
                positional=True,
            ),
            "out": Option("DIR", "Keep each model's finding here, and resume from them."),
        },
    ),
    "report": Command(
        "Draw a saved result again, with no model.",
        "found.json --html found.html",
        {"result": Option("RESULT.json", "A file from --save.", positional=True)},
    ),
}
