"""Memory, disks and devices that run out."""

import gc
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

import headsmith
from headsmith import HeadsmithError
from headsmith.models import devices

CPU = torch.device("cpu")
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")


@pytest.mark.parametrize(
    ("membership", "group", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/docker/abc",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_free_memory_is_within_the_containers_limit(
    tmp_path, monkeypatch, membership, group, files
):
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{membership}\n")
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / group).mkdir(exist_ok=True)
    for name, text in ((files[0], "9000"), (files[1], "5000"), ("memory.stat", f"{files[2]} 700")):
        (tmp_path / group / name).write_text(text + "\n")
    monkeypatch.setattr(devices, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(devices, "_GROUPS", tmp_path)
    assert devices.free_memory(CPU) == 4700


def test_a_full_gpu_is_not_blamed_on_the_weights(command, toy, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", full)
    message = command.refuses("scan", toy)
    assert "memory ran out" in message
    assert "truncated" not in message


def test_a_spread_model_is_freed_before_the_next_is_placed(monkeypatch):
    class Spread:
        alive = 0

        def __init__(self):
            Spread.alive, self.hook = 1, self

        def __del__(self):
            Spread.alive = 0

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "free_memory", lambda _: 1000 - 750 * Spread.alive)
    gc.disable()
    try:
        Spread()
        assert devices.placement("m", 1500, torch.device("cuda"))["max_memory"] == {0: 850, 1: 850}
    finally:
        gc.enable()


def test_a_model_left_partly_on_disk_is_refused(toy, tmp_path, monkeypatch):
    places = {"transformer": "cpu", "lm_head": "disk"}
    spread = {"device_map": places, "offload_folder": tmp_path}
    monkeypatch.setattr(devices, "placement", lambda *_: spread)
    with pytest.raises(HeadsmithError, match="left on disk"):
        headsmith.load(toy)


def limited(code):
    """Runs `code` after headsmith's libraries are in, with `limit` and `main` to hand."""
    opening = """
import resource, signal, sys, psutil, headsmith.analysis.find, headsmith.models.loading
from headsmith.cli.commands import application
def main(*arguments):
    application()(list(arguments), standalone_mode=False)
def limit(kind, size):
    resource.setrlimit(kind, (size, resource.RLIM_INFINITY))
"""
    ran = subprocess.run([sys.executable, "-c", opening + code], capture_output=True, text=True)
    assert "Traceback" not in ran.stderr
    return [line for line in ran.stderr.splitlines() if line.startswith("Error: ")]


@linux
def test_a_disk_that_fills_gets_one_message_and_leaves_nothing(tmp_path):
    errors = limited(f"""
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
limit(resource.RLIMIT_FSIZE, 50_000)
main("build", "--out", {str(tmp_path / "built")!r})
main("train", "--out", {str(tmp_path / "run")!r})
main("trace", "--html", {str(tmp_path / "page.html")!r})
""")
    assert [error.startswith("Error: The disk is full") for error in errors] == [True] * 3
    assert list(tmp_path.iterdir()) == []


@linux
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_full_standard_output_gets_one_message(options):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "headsmith", "trace", *options]
        ran = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ran.returncode, ran.stderr.count("\n")) == (1, 1)
    assert "disk is full" in ran.stderr


@linux
def test_a_limit_on_address_space_is_seen_and_named(toy):
    (error,) = limited(f"""
import torch, headsmith
from headsmith.models import devices
headsmith.scan({toy!r})
limit(resource.RLIMIT_AS, psutil.Process().memory_info().vms + 300_000_000)
assert devices.free_memory(torch.device("cpu")) <= 300_000_000
headsmith.analysis.scores.Scorer.__call__ = lambda *_: torch.zeros(10**9)
main("scan", {toy!r})
""")
    assert "memory ran out" in error
