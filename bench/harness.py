"""Start processes, measure them, and print rows of a table."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from types import SimpleNamespace

DEVICE = os.environ.get("DEVICE", "cpu")
BEFORE = os.environ.get("BEFORE", "5068fe8")  # the commit to compare with
# Nothing in headsmith was tuned on distilgpt2.
MODELS = (
    "EleutherAI/pythia-70m",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M",
    "distilbert/distilgpt2",
    "EleutherAI/pythia-1b",
)
SPLIT = ("by the library", "by the rest", "floor")


@cache
def _checkout_before():
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.run(["git", "archive", BEFORE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    return folder


def process(*arguments, given="", before=False):
    """Wall time, peak resident memory in GB, and what it printed. `before`: by the old commit."""
    home = _checkout_before().name if before else os.getcwd()
    with (
        tempfile.TemporaryFile("w+") as stdin,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        stdin.write(given)
        stdin.seek(0)
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=home,
            env=os.environ | {"PYTHONPATH": f"{home}/src"},
        )
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        stdout.seek(0), stderr.seek(0)
        if status:
            sys.exit(stderr.read())
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        return SimpleNamespace(wall=wall, seconds=wall, peak=peak, printed=stdout.read())


def command(*arguments, before=False):
    return process("-m", "headsmith", *arguments, before=before)


def worker(side, job, name, task=None, before=False):
    given = json.dumps([side, job, name, DEVICE, task or {}])
    ran = process("-m", "bench.worker", given=given, before=before)
    return SimpleNamespace(**vars(ran) | json.loads(ran.printed.splitlines()[-1]))


def header(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(seconds):
    return f"{seconds:.{2 if seconds < 10 else 1 if seconds < 100 else 0}f} s"


def cost(ran):
    return f"{duration(ran.seconds)}, {ran.peak:.2f} GB"


def difference(ours, peer, tolerance):
    """The largest gap between the two sides' answers. A race between wrong answers is no race."""
    gap = max(abs(ours.answer[key] - value) for key, value in peer.answer.items())
    if not gap <= tolerance:
        sys.exit(f"The answers differ by {gap}, which is more than {tolerance}.")
    return gap


def race(job, name, styles=("tutorial", "expert"), task=None, tolerance=0.01):
    """The cells of a row: headsmith now, before, each peer, their disagreement, and the split."""
    ours, before = (worker("ours", job, name, task, old) for old in (False, True))
    peers = [worker("peer", f"{job}_{style}", name, ours.task) for style in styles]
    gap = max(difference(ours, other, tolerance) for other in (before, *peers))
    others = (against(other, ours) for other in (before, *peers))
    return [cost(ours), *others, f"{gap:.0e}", *split(ours, before, ours.task["products"])]


def split(ours, before, products):
    """The gain since the old commit, as two factors; and the products' time at the best rate."""
    replayed = worker("ours", "replay", "", {"products": products}).answer
    without = ours.seconds + replayed["saved"]
    factors = without / ours.seconds, before.seconds / without
    return [*(f"{factor:.2f}×" for factor in factors), duration(replayed["floor"])]


def against(peer, ours):
    return f"{cost(peer)} (**{peer.seconds / ours.seconds:.1f}×**)"


def short(name):
    return name.rpartition("/")[2]
