"""Time and peak memory, beside TransformerLens on the same tokens.

python -m bench [JOB…]      DEVICE=cuda runs it on a GPU
"""

import os
import platform
import sys
import tempfile
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from bench.harness import DEVICE, command, cost, difference, header, process, race, row, worker
from bench.pages import pages

MODELS = ("EleutherAI/pythia-70m", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M")
SIDES = ("headsmith", "TransformerLens, tutorial", "TransformerLens, expert", "answers differ by")


def short(name):
    return name.rpartition("/")[2]


def scan():
    header("scan, default probes", "model", *SIDES)
    for name in MODELS:
        race(short(name), "scan", name)


def each():
    header("ablate --each (the peer's is sampled and scaled)", "model", *SIDES)
    for name in MODELS:
        race(short(name), "each", name)


def search():
    header("The search for heads and edges (the tutorial's is sampled and scaled)", "model", *SIDES)
    for name in MODELS:
        race(short(name), "search", name)


def find(folder):
    columns = (
        "whole process",
        "reference pass",
        "in reference passes",
        "above weights and imports",
    )
    header("headsmith find, with proof and likeness", "model", *columns)
    for name in MODELS:
        unit, ran = (
            worker("ours", "reference", name),
            command("find", name, "--device", DEVICE, "--save", folder / f"{short(name)}.json"),
        )
        above = ran.peak - unit.answer["base"]
        row(
            short(name),
            cost(ran),
            f"{unit.seconds:.2f} s",
            f"**{ran.wall / unit.seconds:.1f}**",
            f"{above:.2f} GB",
        )


def long():
    def one_of(length):
        return {"options": {"sequences": 1, "length": length, "probe": "classic"}}

    header("One long sequence", "job", SIDES[0], "TransformerLens, cached", *SIDES[1:])
    styles = ("cached", "tutorial", "expert")
    race("pythia-160m, 2,047 tokens", "scan", "EleutherAI/pythia-160m", styles, one_of(1023))
    row(
        "SmolLM2-135M, 8,191 tokens", cost(worker("ours", "scan", MODELS[2], one_of(4095))), *"––––"
    )


def growth():
    header("Ten times the input, on pythia-70m", "job", "once", "ten times", "time", "memory")
    prose = (files("headsmith.making.grafting") / "report.txt").read_text("utf-8")
    for label, options in (
        ("scan, 36 sequences", lambda times: {"sequences": 36 * times}),
        ("scan --text, 3,400 tokens", lambda times: {"sequences": 1, "text": prose * 3 * times}),
    ):
        small, large = (worker("ours", "scan", MODELS[0], {"options": options(n)}) for n in (1, 10))
        row(
            label,
            cost(small),
            cost(large),
            f"{large.seconds / small.seconds:.1f}×",
            f"{large.peak / small.peak:.2f}×",
        )


def classical():
    header("Composition and eigenvalue positivity", "model", "answers differ by")
    for name, previous, induction in zip(
        MODELS[:2], ("2.1", "4.11"), ("3.5,3.6", "5.1,6.9"), strict=True
    ):
        ours = worker(
            "ours", "classical", name, {"options": {"previous": previous, "induction": induction}}
        )
        row(
            short(name),
            f"{difference(ours, worker('peer', 'classical_tutorial', name, ours.task), 0.01):.0e}",
        )


def timeline():
    header("timeline (the peer only scores)", "run", *SIDES[:2], SIDES[3])
    with tempfile.TemporaryDirectory() as folder:
        command("train", "--out", f"{folder}/small")
        process("-m", "bench.stand_in_run", MODELS[0], f"{folder}/large", 16)
        for run, label in (("small", "train's 21 checkpoints"), ("large", "16 noisy pythia-70m")):
            for quick in (False, True):
                task, first = {"options": {"scores_only": quick}}, f"{folder}/{run}/checkpoint-0"
                race(label + ", `--scores-only`" * quick, "timeline", first, ["tutorial"], task)


def toy():
    header("The toy, as a whole process (best of five)", "command", "time")
    long_text = " ".join(f"w{n % 700}" for n in range(2048))
    for label, arguments, turns in (
        ("--help", ["--help"], 5),
        ("trace", ["trace", "a b c a"], 5),
        ("trace, 2,048 words", ["trace", long_text], 1),
    ):
        row(label, f"{min(command(*arguments).wall for _ in range(turns)):.2f} s")


def find_and_page():
    with tempfile.TemporaryDirectory() as folder:
        find(Path(folder))
        pages(Path(folder))


JOBS = {job.__name__: job for job in (toy, scan, each, search, long, growth, classical, timeline)}
JOBS["find"] = find_and_page

if __name__ == "__main__":
    libraries = ", ".join(
        f"{n} {version(n)}" for n in ("torch", "transformers", "transformer_lens")
    )
    print(f"{os.cpu_count()} {platform.machine()} cores, device {DEVICE}; {libraries}")
    for wanted in sys.argv[1:] or JOBS:
        JOBS[wanted]()
