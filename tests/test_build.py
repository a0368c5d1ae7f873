"""`build` plants a known circuit, and `find` must recover it."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import headsmith
from bench.planted import summary, trial

SMALL = {"vocab": 48, "context": 64}
EVERYTHING = {"layers": 4, "previous": "0.1,1.3", "induction": "2.2,3.0", "basis": "random"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"positions": "rotary"},
        {"route": "other"},
        {"positions": "rotary", "route": "other", "kv_heads": 1, "decoys": "previous,offset"},
        {**EVERYTHING, "split": "weak", "decoys": "suppressor,silent,offset"},
        {**EVERYTHING, "positions": "rotary", "kv_heads": 2, "split": "vocabulary"},
    ],
)
def test_plain_transformers_loads_it_and_it_copies(planted, options):
    folder = planted(**options).out
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    words = [word for word in tokenizer.get_vocab() if "<" not in word]
    random = np.random.default_rng(0)
    for length in (5, 20, 63):
        run = " ".join(random.choice(sorted(words), length, replace=False))
        ids = tokenizer(f"{run} {run}", return_tensors="pt").input_ids
        assert ids[0, 0] == tokenizer.bos_token_id
        assert torch.equal(model(ids).logits[0, length + 1 : -1].argmax(-1), ids[0, length + 2 :])


def test_the_checkpoint_attends_as_the_toy_does(planted):
    built, text = planted(), "banana apple cherry banana kiwi banana"
    toy = headsmith.trace(text, gains=built.gains)
    assert headsmith.load(built.out).pattern(text, "1.0")[-1] == pytest.approx(
        toy.attention, abs=1e-4
    )


@pytest.mark.parametrize("seed", range(10))
def test_find_recovers_exactly_what_was_planted(seed):
    built, found = trial(seed)
    assert summary(found.circuit) == summary(built.circuit)
    assert built.copy_accuracy >= 0.9


def test_full_noise_brings_accuracy_down_to_about_90_percent(planted):
    assert 0.9 <= planted(noise=1.0, **SMALL).copy_accuracy < 0.95


def test_a_bold_guesser_is_present_though_its_damage_is_low(planted):
    options = {"previous": "0.0,0.1,0.2", "induction": "1.0,1.1,1.2", "noise": 1.0, **SMALL}
    found = headsmith.find(planted(**options).out)
    assert found.proof.necessity["induction"].effect.damage.value < 0.5
    assert found.circuit.verdict == "present"


def test_decoys_are_listed_apart(planted):
    built = planted(layers=3, induction="2.0,2.1", decoys="previous,silent,suppressor", **SMALL)
    circuit, where = (
        headsmith.find(built.out).circuit,
        {k: h for h, k in built.circuit.decoys.items()},
    )
    assert circuit.suppressing_heads == [where["suppressor"]]
    assert set(circuit.look_alike_heads) == {where["previous"], where["silent"]}


def test_a_fixed_offset_passes_for_induction_only_on_classic_probes(planted):
    built = planted(decoys="offset")
    (decoy,) = built.circuit.decoys
    assert headsmith.scan(built.out, probe="classic").heads[decoy].induction > 0.99
    assert headsmith.scan(built.out).heads[decoy].induction == pytest.approx(1 / 8, abs=0.01)


def test_another_route_is_described(planted):
    circuit = headsmith.find(planted(route="other").out).circuit
    assert (circuit.verdict, circuit.induction_heads) == ("other", [])
    for seen in ("0.0 looks 3 back", "0.1 looks 2 back", "1.0 looks 3 after the current token's"):
        assert seen in circuit.reason


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--layers", "7"], "from 2 to 6"),
        (["--kv-heads", "2"], "Add --positions rotary"),
        (["--kv-heads", "3", "--positions", "rotary"], "does not divide"),
        (["--previous", "1.1"], "too late"),
        (["--induction", "1.9"], "no head 1.9"),
        (["--decoys", "ghost"], "must be one of"),
        (["--heads", "1", "--decoys", "silent"], "No head is free"),
        (["--route", "other", "--induction", "1.0"], "no previous-token head"),
        (["--noise", "2"], "from 0 to 1"),
        (["--vocab", "a,b"], "from 16 to 512"),
        (["--heads", "16", "--context", "1024"], "too large"),
    ],
)
def test_impossible_designs_are_refused_and_nothing_is_written(command, tmp_path, arguments, cause):
    assert cause in command.refuses("build", "--out", tmp_path / "model", *arguments)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_with_files_needs_force_and_keeps_the_others(command, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "--force" in command.refuses("build", "--out", tmp_path)
    assert "copy accuracy 1.00" in command.prints("build", "--out", tmp_path, "--force")
    assert (tmp_path / "notes.txt").read_text() == "mine"
