import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stand_in_hub import StandInHub, commit_of
from transformers import AutoModelForCausalLM

import headsmith
from headsmith.models import devices, hub
from headsmith.results.timeline import Point
from headsmith.sweeps import measuring
from headsmith.sweeps.cluster import on_a_worker, task_needs
from headsmith.sweeps.sources import find_run
from headsmith.sweeps.transition import course_of

RAY_OFFLINE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def figures(timeline):
    return [
        v for p in timeline.checkpoints for v in (p.step, p.induction, p.loss, *p.likeness.values())
    ]


def test_each_point_is_what_scan_and_find_give(trained, timeline):
    assert [p.induction for p in timeline.checkpoints] == pytest.approx(
        [p.induction for p in trained.curve]
    )
    assert (
        timeline.checkpoints[3].heads == headsmith.scan(Path(trained.out, "checkpoint-150")).heads
    )
    likeness, first, last = (
        headsmith.find(trained.out).likeness,
        timeline.checkpoints[0],
        timeline.checkpoints[-1],
    )
    assert (last.likeness["shift"], last.likeness["copy"]) == (
        next(iter(likeness.shift.values())),
        likeness.copy_together,
    )
    assert max(first.likeness.values()) < 0.2 < 0.5 < min(last.likeness.values())
    scores, crossing = {p.step: p.induction for p in timeline.checkpoints}, timeline.transition
    assert scores[crossing.after] <= last.induction / 2 < scores[crossing.by]
    assert crossing.by - crossing.after == 50


def test_a_points_matrices_are_finds(timeline, trained_finding):
    whole = trained_finding.matrices.copy["all"]
    drawn = [list(whole.rows).index(label) for label in timeline.token_labels]
    wanted = whole.values[drawn][:, drawn]
    assert timeline.checkpoints[-1].excerpts["copy"] == pytest.approx(wanted, abs=0.01)


def test_scores_only_gives_the_same_scores(trained, timeline):
    quick = headsmith.timeline(trained.out, scores_only=True)
    assert [p.heads for p in quick.checkpoints] == [p.heads for p in timeline.checkpoints]
    assert (quick.transition, quick.formed_first) == (timeline.transition, [])
    assert set(quick.figures()) == {"scores", "heads"}
    assert "Shift" not in str(quick)


def test_bisection_finds_the_same_crossing_in_few_steps(trained, timeline):
    refined = headsmith.timeline(trained.out, refine=True)
    assert refined.transition == timeline.transition
    assert len(refined.checkpoints) <= 7
    assert refined.not_opened == 21 - len(refined.checkpoints)


def course(scores, not_opened=0):
    points = [Point(step=n, name="", status="ok", induction=s) for n, s in enumerate(scores)]
    return course_of(points, 0.02, not_opened)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_the_transition_is_the_first_passing_of_half(scores):
    found = course(scores)
    assert (found.transition is None) == (max(scores) < 0.2)
    assert (found.transition is None) == ("No induction head formed" in found.summary[0])
    if crossing := found.transition:
        assert crossing.half in (scores[-1] / 2, max(scores) / 2)
        assert max(scores[: crossing.by], default=0) <= crossing.half < scores[crossing.by]
    assert found.monotone or scores != sorted(scores)


def test_a_fall_is_said_and_bisection_never_rules_one_out():
    assert "not monotone: it falls by 0.30" in " ".join(course([0, 0.4, 0.1, 0.9]).summary)
    assert [course([0, 0.9], unseen).monotone for unseen in (0, 3)] == [True, None]


def laid_out(trained, run, sources):
    for name, step in sources.items():
        shutil.copytree(Path(trained.out, f"checkpoint-{step}"), run / name, dirs_exist_ok=True)
    return run


@pytest.mark.parametrize("refine", [False, True])
def test_a_circuit_that_collapsed_did_form(trained, tmp_path, refine):
    run = laid_out(trained, tmp_path, {"step0": 0, "step1": 900, "step2": 1000, "step3": 50})
    timeline = headsmith.timeline(run, refine=refine, scores_only=True)
    assert (timeline.transition.by, timeline.monotone) == (1, False)
    assert "formed and did not last" in timeline.summary[0]


def test_no_part_is_said_to_form_first(timeline):
    assert timeline.formed_first == []
    assert "First to form" not in str(timeline)


def test_every_model_in_the_folder_is_placed_or_named(trained, tmp_path):
    names = {"checkpoint-0": 0, "checkpoint-300-best": 300, "checkpoint-500": 500, "best": 700}
    names |= {"checkpoint-500-best": 500, "checkpoint-final": 1000, ".": 950}
    run = laid_out(trained, tmp_path, names)
    (run / "best" / "trainer_state.json").write_text('{"global_step": 700}')
    timeline = headsmith.timeline(run, scores_only=True)
    assert [point.step for point in timeline.checkpoints] == [0, 300, 500, 700]
    scores, said = {p.step: p.induction for p in trained.curve}, " ".join(timeline.summary)
    assert "checkpoint-500-best has the weights of checkpoint-500" in said
    for name, step in (("checkpoint-final", 1000), ("folder itself", 950)):
        assert re.search(f"{name} has no step[^.]*. Its best [a-z ]*{scores[step]:.2f}", said)


def test_weights_that_come_back_are_left_out_where_they_do_not_fit(trained, tmp_path):
    sources = {"step0": 0, "step10": 600, "step50": 50, "step600": 600, "step700": 700}
    sources |= {"step800": 50, "step900": 900, "step1000": 1000}
    timeline = headsmith.timeline(laid_out(trained, tmp_path, sources), scores_only=True)
    assert [p.step for p in timeline.checkpoints if p.status == "duplicate"] == [10, 800]
    assert (timeline.transition.by, timeline.monotone) == (600, True)


def test_stages_come_in_order_and_ingredients_are_not_mixed(monkeypatch):
    names = ["stage1-step150-tokens1B", "stage1-step1907359-tokens4001B"]
    names += ["stage2-ingredient1-step1000-tokens3B", "stage2-ingredient1-step23852-tokens51B"]
    branches = [*reversed(names), "stage2-ingredient2-step2000-tokens5B", "main"]
    monkeypatch.setattr(hub, "revisions_of", lambda _: dict.fromkeys(branches, "0" * 40))
    run = find_run("lab/model", ["stage1*", "*ingredient1*"])
    assert [checkpoint.name for checkpoint in run.checkpoints] == names
    assert run.checkpoints[-1].step == 1907359 + 23852
    with pytest.raises(headsmith.HeadsmithError, match="different runs"):
        find_run("lab/model", ["stage*"])


@pytest.mark.parametrize("after", [0, 3])
@pytest.mark.parametrize("fault", ["memory", "device"])
def test_a_machines_fault_is_not_a_missing_checkpoint(trained, monkeypatch, after, fault):
    calls, load = count(), AutoModelForCausalLM.from_pretrained

    def failing(*arguments, **options):
        if next(calls) == after:
            if fault == "device":
                devices.choose_device("cuda:99")
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return load(*arguments, **options)

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", failing)
    with pytest.raises(headsmith.HeadsmithError, match=r"memory ran out|finds no cuda:99"):
        headsmith.timeline(trained.out, scores_only=True)


def test_a_ray_task_asks_for_memory_and_takes_the_card_that_it_is_given():
    def needs(device, nodes):
        asked = task_needs(4e9, on_a_worker(device), nodes)
        return asked["num_gpus"], asked["memory"], on_a_worker(device)

    plain, with_gpus = {"memory": 64e9}, {"memory": 5e9, "GPU": 2}
    assert needs("cuda:1", [plain, with_gpus]) == (1, 5e9, "cuda")
    assert needs("cpu", [plain, with_gpus]) == (0, 5.5e9, "cpu")
    assert needs(None, [plain])[0] == 0
    with pytest.raises(headsmith.HeadsmithError, match="no GPU"):
        needs("cuda", [plain])


@pytest.fixture
def faulty(trained, tmp_path):
    """Step 1 is step 0 again, step 2 has no weights, and step 4 serves the final ones."""
    sources = {0: 0, 1: 0, 2: 0, 4: 1000, 50: 50, 500: 500, 900: 900, 1000: 1000}
    folders = {
        step: shutil.copytree(
            Path(trained.out, f"checkpoint-{source}"), tmp_path / "run" / f"checkpoint-{step}"
        )
        for step, source in sources.items()
    }
    (folders[2] / "model.safetensors").unlink()
    return folders


def check_faults(timeline):
    statuses = {p.step: p.status for p in timeline.checkpoints if p.status != "ok"}
    assert statuses == {2: "missing", 4: "duplicate"}
    assert timeline.checkpoints[2].induction is None
    assert "those of" in timeline.checkpoints[1].note
    assert (timeline.transition.after, timeline.transition.by, timeline.monotone) == (50, 500, True)


def test_a_trainers_folder_with_faults(faulty):
    run = faulty[0].parent
    for folder in faulty.values():  # the Trainer keeps the tokenizer only at the top
        for path in folder.glob("tokenizer*"):
            path.replace(run / path.name)
    timeline = headsmith.timeline(run)
    check_faults(timeline)
    assert "banana" in timeline.token_labels
    assert headsmith.timeline(run, refine=True).transition == timeline.transition
    os.truncate(faulty[1000] / "model.safetensors", 999)  # killed while saving
    shutil.rmtree(faulty[4])
    cut_short = headsmith.timeline(run, revisions="checkpoint-?00*")
    assert cut_short.model.revision == "checkpoint-900"
    assert "truncated" in cut_short.checkpoints[-1].note


def test_a_checkpoint_is_read_with_its_own_config(faulty):
    config = faulty[500] / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layer_norm_epsilon": 1.0}))
    points = headsmith.timeline(faulty[0].parent, scores_only=True).checkpoints
    for point in (point for point in points if point.step in (500, 900)):
        assert point.heads == headsmith.scan(faulty[point.step]).heads


def test_branches_on_a_hub_with_faults(faulty, tmp_path):
    hub = StandInHub(
        {"main": faulty[1000], **{f"step{n}": f for n, f in faulty.items()}}, tmp_path / "home"
    )
    (tmp_path / "scratch").mkdir()
    hub.python(f"""
import tempfile, headsmith
tempfile.tempdir = {str(tmp_path / "scratch")!r}
headsmith.load("lab/model", revision="step500")
out = {str(tmp_path)!r}
headsmith.timeline("lab/model", revisions="step*", save=out + "/all.json", out=out + "/progress")
headsmith.timeline("lab/model", revisions="step0,step4", save=out + "/early.json")
""")
    hub.close()
    timeline = headsmith.read(tmp_path / "all.json")
    check_faults(timeline)
    assert timeline.checkpoints[0].commit == commit_of("step0")
    assert [p.status for p in headsmith.read(tmp_path / "early.json").checkpoints] == [
        "ok",
        "duplicate",
    ]
    assert hub.served.count(("step1000", "model.safetensors")) == 1
    left = [path.parent.name for path in tmp_path.rglob("*.safetensors") if "run" not in path.parts]
    assert left == [commit_of("step500")]  # the user's own download, and none of the timeline's


def follow(*arguments, **options):
    command = [sys.executable, "-m", "headsmith", "timeline", *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, **options)


def wait_for(folder, count, process):
    while len(list(folder.glob("step-*"))) < count:
        assert process.poll() is None
        time.sleep(0.01)


def test_killed_and_run_again_it_resumes(trained, timeline, tmp_path, monkeypatch):
    with follow(trained.out, "--out", tmp_path) as process:
        wait_for(tmp_path, 4, process)
        process.kill()
    done, measured, measure = len(list(tmp_path.glob("step-*"))), [], measuring._measure
    monkeypatch.setattr(measuring, "_measure", lambda *a: measured.append(a[0].step) or measure(*a))
    assert headsmith.timeline(trained.out, out=tmp_path) == timeline
    assert len(measured) == 21 - done > 1  # the folder's own model is measured every time


def test_saved_work_from_other_settings_or_weights_is_not_mixed_in(faulty, tmp_path):
    options = {"revisions": "checkpoint-50,checkpoint-1000", "out": tmp_path / "progress"}
    run = faulty[0].parent
    first = headsmith.timeline(run, **options)
    assert headsmith.timeline(run, seed=1, **options) == headsmith.timeline(
        run, seed=1, revisions=options["revisions"]
    )
    shutil.copy(faulty[500] / "model.safetensors", faulty[50])
    assert (
        headsmith.timeline(run, **options).checkpoints[0].induction
        > 0.5
        > first.checkpoints[0].induction
    )


def test_ray_gives_the_same_result_though_a_worker_is_killed(trained, timeline, tmp_path):
    environment, script = os.environ | RAY_OFFLINE, Path(__file__).with_name("ray_head.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], env=environment, **pipes) as head:
        address = next(line for line in head.stdout if line.startswith("address")).split()[1]
        assert address.startswith("127.0.0.1:")
        with follow(trained.out, "--ray", address, "--out", tmp_path, env=environment) as process:
            wait_for(tmp_path, 3, process)
            killed = 0
            for child in psutil.Process(head.pid).children(recursive=True):
                with suppress(psutil.Error):
                    if child.cmdline()[0].startswith(("ray::fetch_and_measure", "ray::IDLE")):
                        child.kill()
                        killed += 1
            spread = type(timeline).model_validate(json.load(process.stdout))
        sources = [trained.out, f"{trained.out}/checkpoint-0", str(tmp_path)]
        call = [sys.executable, "-m", "headsmith", "compare", *sources, "--ray", address, "--json"]
        compared = json.loads(subprocess.run(call, env=environment, capture_output=True).stdout)
        head.stdin.close()
    assert killed
    assert figures(spread) == pytest.approx(figures(timeline), abs=1e-4)
    assert spread.summary == timeline.summary
    here = headsmith.compare(sources).models
    assert [one["verdict"] for one in compared["models"]] == ["present", "absent", None]
    assert compared["models"][0]["damage"] == pytest.approx(here[0].damage, abs=1e-4)


def test_mistakes_are_named(command, toy, trained):
    with socket.socket() as deaf:  # bound, but not listening
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert "No Ray cluster answers" in command.refuses(
            "timeline", trained.out, "--ray", address
        )
    assert "no checkpoint-N folders" in command.refuses("timeline", toy)
    assert "is a file" in command.refuses("timeline", Path(toy, "config.json"))
    assert command.refuses("timeline", trained.out, "--dtype", "int8").startswith("Error: --dtype")
    assert "add --revisions" in command.refuses("timeline", "no/such-folder")
    assert "matches 'step*'" in command.refuses("timeline", trained.out, "--revisions", "step*")
