"""Models side by side."""

import csv
import gc
import io
import math
import shutil
import weakref
import zipfile
from pathlib import Path

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

import headsmith
from headsmith.analysis.statistics import t_quantile
from headsmith.results.comparison import Compared, Comparison
from headsmith.sweeps import finding

SPREAD = {"previous": "0.0,0.1", "induction": "1.0,1.2", "split": "weak", "noise": 0.7, "vocab": 32}


def test_each_row_has_the_figures_of_find(command, planted, toy, toy_finding, tmp_path):
    noisy = planted(**SPREAD).out
    found, saved = headsmith.find(noisy), toy_finding.save(tmp_path / "toy.json")
    first, gap, last = command.json("compare", noisy, tmp_path, saved)["models"]
    likeness = found.likeness
    wanted = {
        "label": Path(noisy).name,
        "verdict": "present",
        "induction_heads": found.circuit.induction_heads,
        "copy_accuracy": found.copy_accuracy,
        "damage": found.proof.necessity["induction"].effect.damage.value,
        "previous_token_damage": found.proof.necessity["previous_token"].effect.damage.value,
        "shift": pytest.approx(likeness.shift[found.circuit.previous_token_heads[0]]),
        "best_shift": pytest.approx(max(likeness.shift.values())),
        "match": found.by_tokens["common"].leading_match,
        "match_strength": max(found.by_prefix["1"].induction.values()),
        "copy_best": max(likeness.copy.values()),
        "copy_together": likeness.copy_together,
        "copy_ceiling": likeness.copy_ceiling,
        "by_prefix": {n: scores.copy_accuracy for n, scores in found.by_prefix.items()},
    }
    assert {name: first[name] for name in wanted} == wanted
    assert first["intervals"]["by_prefix.2"] == found.by_prefix["2"].copy_accuracy_ci
    assert {(m["kind"], m["depth"]) for m in first["members"]} == {
        ("previous_token", 0.25),
        ("induction", 0.75),
    }
    assert (gap["status"], gap["verdict"], gap["label"]) == ("missing", None, tmp_path.name)
    assert "no config.json" in gap["note"]
    assert (last["label"], last["induction_heads"]) == (Path(toy).name, ["1.0"])


def test_a_change_to_one_head_is_beyond_noise_and_another_seed_is_not(planted):
    source = planted(**SPREAD).out
    tuned = AutoModelForCausalLM.from_pretrained(source).requires_grad_(False)
    tuned.transformer.h[1].attn.c_proj.weight.unflatten(0, (4, -1))[2] = 0
    seeds = [headsmith.find(source, seed=seed) for seed in (1, 2)]
    compared = headsmith.compare(source, tuned, *seeds)
    assert len({one.label for one in compared.models}) == 4
    changed, *reseeded = compared.pairs
    overlap = changed.overlap["induction"]
    assert (overlap.shared, overlap.lost, overlap.gained) == (["1.0"], ["1.2"], [])
    assert (overlap.share, overlap.beyond_noise) == (0.5, ["1.2"])
    assert changed.heads["1.2"]["direct_effect"].after == 0
    assert not changed.heads["1.2"]["induction"].beyond_noise
    halves = [one.intervals["damage"] for one in compared.models[:2]]
    widening = t_quantile(7, len(changed.figures)) / t_quantile(7)
    assert changed.figures["damage"].noise == pytest.approx(math.hypot(*halves) * widening)
    for pair in reseeded:
        changes = [
            *pair.figures.values(),
            *(c for own in pair.heads.values() for c in own.values()),
        ]
        assert not any(change.beyond_noise for change in changes)
        assert any(change.before != change.after for change in changes)


@pytest.mark.parametrize(
    ("freedom", "tests", "t"), [(7, 1, 2.365), (7, 50, 5.408), (30, 5, 2.750), (2, 5, 9.925)]
)
def test_the_band_widens_with_the_number_of_tests(freedom, tests, t):
    assert t_quantile(freedom, tests) == pytest.approx(t, rel=0.005)


def test_other_settings_and_definitions_are_never_compared_in_silence(toy, toy_finding, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        old = archive.extract("find.json", tmp_path)
    compared = headsmith.compare([toy_finding, headsmith.find(toy, length=9), old])
    assert compared.pairs == []
    assert compared.models[2].copy_together is None
    for shown in (" ".join(str(compared).split()), compared.to_html()):
        assert "different lengths of probe are not comparable" in shown
        assert "different definitions are not comparable" in shown
    table = pandas.read_csv(io.StringIO(compared.to_csv()))
    assert (table.length[1], table.definitions[2]) == (9, "format 1")


def test_it_resumes_and_holds_one_model_at_a_time(toy, trained, tmp_path, monkeypatch):
    folder, opened, real = shutil.copytree(toy, tmp_path / "model"), [], finding.open_model

    def open_model(*arguments):
        assert not any(network() for network in opened)
        model = real(*arguments)
        opened.append(weakref.ref(model.network))
        return model

    monkeypatch.setattr(finding, "open_model", open_model)
    gc.disable()
    try:
        sources, out = [folder, trained.out], tmp_path / "out"
        first = headsmith.compare(sources, out=out)
    finally:
        gc.enable()
    assert (headsmith.compare(sources, out=out), len(opened)) == (first, 2)
    assert {headsmith.read(path).kind for path in out.iterdir()} == {"find"}
    (folder / "model.safetensors").touch()
    headsmith.compare(sources, out=out)
    assert len(opened) == 3
    assert headsmith.compare(sources, out=out, seed=1).models[1].seed == 1


@given(
    st.sampled_from(["=", "+", "-", "@", "\t=", " =", "7.10", "1e3", "x;=", "TRUE", "mar-1"]),
    st.text('a1=,"é', max_size=3),
)
def test_a_name_stays_text_in_a_spreadsheet(start, rest):
    name = start + (rest if start != "TRUE" else "")
    one = Compared(label=name, source="plain", induction_heads=["7.10"], damage=-0.5)
    text = Comparison(versions={}, models=[one], pairs=[], unlike=[], options={}).to_csv()
    (row,) = csv.DictReader(io.StringIO(text.removeprefix("\ufeff")))
    assert row["label"].replace("'", "") == name
    assert row["label"].startswith(("'", "x;'"))
    assert (row["induction_heads"], row["source"], row["damage"]) == ("[7.10]", "plain", "-0.5")


def test_mistakes_are_named_before_any_work(command, toy, toy_finding, tmp_path):
    saved, scan = (
        toy_finding.save(tmp_path / "a.json"),
        headsmith.scan(toy).save(tmp_path / "b.json"),
    )
    for arguments, cause in (
        ([toy, scan], "result of scan"),
        ([toy, tmp_path / "none.json"], "Cannot read"),
        ([saved, "--seed", 1], "already saved"),
        ([saved, "--out", tmp_path / "out"], "none was given"),
        ([toy, saved, "--csv", saved, "--force"], "which this command reads"),
        ([saved, "--csv", tmp_path / "x", "--html", tmp_path / "x"], "its own file"),
        ([toy, "--dtype", "int8"], "--dtype"),
        ([tmp_path], "None of these could be measured"),
    ):
        assert cause in command.refuses("compare", *arguments)
    command.prints("compare", saved, "--csv", tmp_path / "table.csv")
    assert pandas.read_csv(tmp_path / "table.csv").verdict.tolist() == ["present"]
