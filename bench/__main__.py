"""Time and peak memory, beside TransformerLens on the same tokens.

python -m bench [JOB…]      DEVICE=cuda runs it on a GPU
"""

import os
import platform
import sys
from importlib.metadata import version

from bench.harness import DEVICE, command, cost, header, race, row, worker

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


def find():
    columns = (
        "whole process",
        "reference pass",
        "in reference passes",
        "above weights and imports",
    )
    header("headsmith find, with proof and likeness", "model", *columns)
    for name in MODELS:
        unit, ran = worker("ours", "reference", name), command("find", name, "--device", DEVICE)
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
    small, large = (
        worker("ours", "scan", MODELS[0], {"options": {"sequences": n}}) for n in (36, 360)
    )
    ratios = f"{large.seconds / small.seconds:.1f}×", f"{large.peak / small.peak:.2f}×"
    row("scan, 36 sequences", cost(small), cost(large), *ratios)


JOBS = {job.__name__: job for job in (scan, each, search, find, long, growth)}

if __name__ == "__main__":
    libraries = ", ".join(
        f"{n} {version(n)}" for n in ("torch", "transformers", "transformer_lens")
    )
    print(f"{os.cpu_count()} {platform.machine()} cores, device {DEVICE}; {libraries}")
    for wanted in sys.argv[1:] or JOBS:
        JOBS[wanted]()
