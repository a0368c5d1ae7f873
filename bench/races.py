"""headsmith beside TransformerLens, on the same tokens."""

import json
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

from bench.harness import (
    BEFORE,
    DEVICE,
    MODELS,
    SPLIT,
    against,
    command,
    cost,
    difference,
    header,
    process,
    race,
    row,
    short,
    worker,
)

SIDES = ("headsmith", BEFORE, "tutorial", "expert", "answers differ by", *SPLIT)


def scan():
    header("scan, default probes (median of five)", "model", *SIDES)
    for name in MODELS:
        row(short(name), *race("scan", name, task={"turns": 5}))


def cold():
    header("scan, as a whole process", "model", "headsmith", "tutorial")
    for name in MODELS:
        ours = command("scan", name, "--device", DEVICE, "--json")
        task = {"probes": json.loads(ours.printed)["probes"], "cold": True}
        peer = worker("peer", "scan_tutorial", name, task)
        row(
            short(name),
            cost(ours),
            against(SimpleNamespace(seconds=peer.wall, peak=peer.peak), ours),
        )


def each():
    header("ablate --each (the peer's is sampled and scaled)", "model", *SIDES)
    for name in MODELS:
        row(short(name), *race("each", name))


def prompts():
    title = "ablate --each on 64 prompts (the peer's is sampled and scaled)"
    header(title, "model", "headsmith", *SIDES[2:5])
    ours = worker("ours", "prompts", MODELS[1], {"count": 64})
    peers = [worker("peer", f"prompts_{s}", MODELS[1], ours.task) for s in ("tutorial", "expert")]
    gap = max(difference(ours, peer, 0.01) for peer in peers)
    row(short(MODELS[1]), cost(ours), *(against(peer, ours) for peer in peers), f"{gap:.0e}")


def manual():
    page = Path("docs/editing.md").read_text("utf-8")
    process("-c", re.findall(r"```python\n(.*?)```", page, re.S)[-1])
    print("\nThe manual's removal gives the same logits in TransformerLens.")


def search():
    header("The search for heads and edges (the tutorial's is sampled and scaled)", "model", *SIDES)
    for name in MODELS:
        row(short(name), *race("search", name))


def long():
    def one_of(length):
        return {"options": {"sequences": 1, "length": length, "probe": "classic"}}

    header("One long sequence", "job", *SIDES)
    row("pythia-160m, 2,047 tokens", *race("scan", "EleutherAI/pythia-160m", task=one_of(1023)))
    longest = worker("ours", "scan", MODELS[2], one_of(4095))
    row("SmolLM2-135M, 8,191 tokens", cost(longest), *"–" * (len(SIDES) - 1))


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
    header("timeline (the peer only scores)", "run", *SIDES[:3], *SIDES[4:])
    with tempfile.TemporaryDirectory() as folder:
        command("train", "--out", f"{folder}/small")
        process("-m", "bench.stand_in_run", MODELS[0], f"{folder}/large", 16)
        for run, label in (("small", "train's 21 checkpoints"), ("large", "16 noisy pythia-70m")):
            for quick in (False, True):
                task, first = {"options": {"scores_only": quick}}, f"{folder}/{run}/checkpoint-0"
                row(
                    label + ", `--scores-only`" * quick,
                    *race("timeline", first, ["tutorial"], task),
                )
