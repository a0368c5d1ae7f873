import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

import headsmith
from headsmith import progress
from headsmith.making.training import data


def test_the_default_run_forms_the_textbook_circuit(trained):
    found = headsmith.find(trained.out)
    assert found.circuit.verdict == "present"
    first, last = trained.curve[0], trained.curve[-1]
    assert first.induction < 0.1
    assert last.induction >= 0.8
    assert last.previous_token >= 0.7
    assert last.induction == pytest.approx(found.heads[found.top()[0]].induction)


def test_checkpoints_are_ordinary(trained):
    folders = sorted(Path(trained.out).glob("checkpoint-*"))
    assert len(folders) == len(trained.curve) == 21
    assert AutoModelForCausalLM.from_pretrained(folders[0]).config.n_layer == 2
    assert headsmith.scan(Path(trained.out, "checkpoint-0")).copy_accuracy < 0.1


def test_the_other_recipe_copies_by_another_route(tmp_path):
    assert headsmith.train(tmp_path, recipe="other", every=1000).curve[-1].copy_accuracy > 0.9
    assert headsmith.find(tmp_path).circuit.verdict == "other"


def test_one_layer_does_not_form_it(tmp_path):
    last = headsmith.train(tmp_path, layers=1, every=1000).curve[-1]
    assert max(last.induction, last.copy_accuracy) < 0.25
    assert headsmith.find(tmp_path).circuit.verdict != "present"


def test_a_seed_repeats_and_leaves_the_callers_random_numbers(tmp_path):
    state, options = (
        torch.get_rng_state(),
        {"steps": 5, "positions": "rotary", "context": 16, "heads": 4},
    )
    runs = [
        headsmith.train(tmp_path / name, seed=seed, **options).curve
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    ]
    assert runs[0] == runs[1] != runs[2]
    assert torch.equal(state, torch.get_rng_state())


@given(st.sampled_from(list(data.RECIPES)), st.integers(15, 255), st.integers(0, 999))
def test_batches_have_the_shape_asked_for(recipe, length, seed):
    batch = data.batch(recipe, np.random.default_rng(seed), 7, 32, length)
    assert batch.shape == (7, length)
    assert 0 <= batch.min() <= batch.max() < 32


def test_another_runs_checkpoints_are_never_mixed_in_or_deleted(command, tmp_path):
    (tmp_path / "checkpoint-77").mkdir()
    assert "checkpoint-77 of another run" in command.refuses("train", "--out", tmp_path, "--force")
    assert "twice --heads" in command.refuses("train", "--out", tmp_path / "new", "--heads", "3")
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-77"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_keeps_its_finished_checkpoints(tmp_path, stop):
    command = [sys.executable, "-m", "headsmith", "train", "--out", tmp_path, "--steps", "9999"]
    with subprocess.Popen([*command, "--every", "10"], stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "checkpoint-20").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
    points = headsmith.timeline(tmp_path, scores_only=True).checkpoints
    assert len(points) >= 3
    assert {point.status for point in points} == {"ok"}


def test_what_a_killed_process_left_does_not_block_the_folder(tmp_path):
    code = "import os, pathlib, sys; from headsmith.files import staged\n"
    code += "with staged(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=False)
    (left,) = tmp_path.iterdir()
    headsmith.train(tmp_path, steps=1)
    assert not left.exists()


def test_a_forced_run_that_is_cut_short_is_not_mixed_with_the_one_before(tmp_path):
    def interrupt(_, step, total):
        if (step, total) == (2, 4):
            raise KeyboardInterrupt

    headsmith.train(tmp_path, steps=4, every=2)
    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        headsmith.train(tmp_path, steps=4, every=2, seed=1, force=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint-0", "checkpoint-2"]
