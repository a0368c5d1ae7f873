"""headsmith on its own: against a plain forward pass, and as its input grows."""

import json
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from bench.harness import (
    BEFORE,
    DEVICE,
    MODELS,
    SPLIT,
    against,
    command,
    cost,
    duration,
    header,
    process,
    row,
    short,
    split,
    worker,
)
from bench.pages import pages
from headsmith.probes.task import ROLES

PROSE = (files("headsmith.making.grafting") / "prose.txt").read_text("utf-8")[:4894]


def _figures(path):
    """The circuit, and those published figures of it that every format defines alike."""
    found = json.loads(path.read_text("utf-8"))
    circuit, likeness = found["circuit"], found["likeness"]
    figures = {
        (edge["from"], edge["to"], edge["input"]): edge["effect"] for edge in circuit["edges"]
    }
    figures["accuracy"] = found["copy_accuracy"]
    figures |= {(name, role): head[role] for name, head in found["heads"].items() for role in ROLES}
    figures |= {
        name: group["effect"]["damage"]["value"]
        for name, group in found["proof"]["necessity"].items()
    }
    figures |= {
        (part, name): s for part in ("shift", "match") for name, s in likeness[part].items()
    }
    return [circuit[f"{role}_heads"] for role in ("previous_token", "induction")], figures


def _find(folder):
    columns = ("headsmith", BEFORE, "figures differ by", *SPLIT, "in reference passes")
    header("find, as a whole process", "model", *columns, "GB above the weights: find", "scan")
    for name in MODELS:
        unit, options = worker("ours", "reference", name), (name, "--device", DEVICE)
        paths = [folder / f"{short(name)}{end}.json" for end in ("", "-before")]
        ours = process("-m", "bench.products", "find", *options, "--save", paths[0])
        before = command("find", *options, "--save", paths[1], before=True)
        (circuit, figures), (old_circuit, old_figures) = map(_figures, paths)
        if circuit != old_circuit or old_figures.keys() - figures.keys():
            sys.exit(f"The heads or edges of {name} have changed.")
        row(
            short(name),
            cost(ours),
            against(before, ours),
            f"{max(abs(figures[key] - old) for key, old in old_figures.items()):.0e}",
            *split(ours, before, json.loads(ours.printed.splitlines()[-1])),
            f"**{ours.wall / unit.seconds:.1f}**",
            *(
                f"{ran.peak - unit.answer['stored']:.2f}"
                for ran in (ours, command("scan", *options))
            ),
        )


def large():
    header("A Llama of 7 billion random weights", "command", "stored", "as a process", "GB above")
    with tempfile.TemporaryDirectory() as folder:
        process("-m", "bench.stand_in_7b", folder)
        stored = sum(path.stat().st_size for path in Path(folder).glob("*.safetensors")) / 1e9
        for name in ("scan", "find"):
            ran = command(name, folder, "--device", DEVICE)
            row(name, f"{stored:.1f} GB", cost(ran), f"{ran.peak - stored:.2f}")


def find():
    with tempfile.TemporaryDirectory() as folder:
        _find(Path(folder))
        pages(Path(folder))


def growth():
    header("Ten times the input, on pythia-70m", "job", "once", "ten times", "time", "memory")
    for label, job, task in (
        ("scan, 36 sequences", "scan", lambda n: {"options": {"sequences": 36 * n}}),
        (
            "scan --text, 3,400 tokens",
            "scan",
            lambda n: {"options": {"sequences": 1, "text": PROSE * 3 * n}},
        ),
        ("ablate --each, 64 prompts", "prompts", lambda n: {"count": 64 * n}),
    ):
        small, large = (worker("ours", job, MODELS[0], task(n)) for n in (1, 10))
        row(
            label,
            cost(small),
            cost(large),
            f"{large.seconds / small.seconds:.1f}×",
            f"{large.peak / small.peak:.2f}×",
        )


def toy():
    header("The toy, as a whole process (best of five)", "command", "time")
    long_text = " ".join(f"w{n % 700}" for n in range(2048))
    for label, arguments, turns in (
        ("--help", ["--help"], 5),
        ("trace", ["trace", "a b c a"], 5),
        ("trace, 2,048 words", ["trace", long_text], 1),
    ):
        row(label, f"{min(command(*arguments).wall for _ in range(turns)):.2f} s")


def _as_flags(options):
    for name, value in options.items():
        yield from [f"--{name}"] if value is True else [f"--{name}", value]


def _calls(folder):
    """Each command on a small input and on a large one. Later ones read what earlier ones wrote."""
    toy, run, long_run, text = (f"{folder}/{name}" for name in ("toy", "run", "long", "text.txt"))
    Path(text).write_text(PROSE * 10, "utf-8")
    yield "the default", "build", [], {"out": toy}
    largest = {"layers": 6, "heads": 4, "vocab": 256, "context": 256}
    yield "6 × 4 heads, 256 words and positions", "build", [], {"out": f"{folder}/big", **largest}
    yield "1,000 steps", "train", [], {"out": run}
    yield "3,000 steps, 301 checkpoints", "train", [], {"out": long_run, "steps": 3000, "every": 10}
    yield "21 checkpoints", "timeline", [run], {}
    yield "301 checkpoints", "timeline", [long_run], {}
    for label, model in (("the built toy", toy), (short(MODELS[3]), MODELS[3])):
        found = f"{folder}/{len(label)}.json"
        yield label, "scan", [model], {}
        yield label, "ablate", [model], {"each": True}
        yield label, "find", [model], {"save": found}
        yield label, "trace", ["kiwi owl apple kiwi"], {"model": model}
        yield label, "report", [found], {"html": f"{folder}/page.html"}
        yield label, "graft", [model], {"out": f"{folder}/grafted", "part": "match"}
    yield f"{label}, 11,000 tokens of text", "scan", [model], {"text": text}


def commands():
    header("Every command", "command", "input", "as a process", "in Python, after imports")
    with tempfile.TemporaryDirectory() as folder:
        for label, function, arguments, options in _calls(folder):
            ran = command(function, *arguments, *_as_flags(options), "--force")
            task = {
                "function": function,
                "arguments": arguments,
                "options": options | {"force": True},
            }
            called = worker("ours", "call", f"{folder}/toy", task)
            flags = " --each" * ("each" in options) + " --model" * ("model" in options)
            row(function + flags, label, cost(ran), duration(called.seconds))
