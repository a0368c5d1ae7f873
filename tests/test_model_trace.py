import pytest
import reference
import torch
from tiny import tiny

import headsmith

TEXT = "banana apple cherry banana"


def test_the_real_circuit_beside_the_toy(toy):
    trace = headsmith.trace(TEXT, model=toy)
    assert (trace.prediction, trace.expected, trace.toy.prediction) == ("apple",) * 3
    previous, induction = trace.heads["0.0"], trace.heads["1.0"]
    assert (previous.query, previous.key, induction.query, induction.key) == (2, 1, 4, 2)
    assert induction.adds_to_prediction > 5
    assert trace.without["induction"].prediction == "banana"
    assert "Without the induction heads: “banana”" in str(trace)


def test_the_figures_are_plain_transformers():
    plain, ids = tiny("llama", "eager"), [1, 7, 9, 11, 7]
    trace = headsmith.trace(ids, model=plain, heads="2.3")
    assert trace.attention == pytest.approx(reference.patterns(plain, [ids])[2, 0, 3, -1], abs=1e-6)
    with reference.replacing(plain, "2.3", reference.means(plain, [ids])[2]):
        left = plain(torch.tensor([ids])).logits[0, -1].softmax(-1)
    for probabilities, wanted in (
        (trace.without["named"].probabilities, left),
        (trace.probabilities, plain(torch.tensor([ids])).logits[0, -1].softmax(-1)),
    ):
        assert next(iter(probabilities)) == f"#{wanted.argmax()}"
        assert probabilities["#9"] == pytest.approx(wanted[9].item(), abs=1e-6)


def test_a_saved_circuit_is_reused_only_for_its_own_weights(
    command, toy, toy_finding, planted, tmp_path
):
    saved = toy_finding.save(tmp_path / "find.json")
    reused = command.json(
        "trace", TEXT, "--model", toy, "--circuit", saved, "--save", tmp_path / "trace.json"
    )
    assert (reused["chosen_by"], list(reused["heads"])) == ("circuit", ["0.0", "1.0"])
    assert headsmith.read(tmp_path / "trace.json").to_dict() == reused
    other = planted(positions="rotary").out
    assert "other weights" in command.refuses("trace", TEXT, "--model", other, "--circuit", saved)
    assert "a result of trace" in command.refuses(
        "trace", TEXT, "--model", toy, "--circuit", tmp_path / "trace.json"
    )


def test_a_model_with_no_circuit_says_so():
    assert "no circuit was found" in str(headsmith.trace([5, 6, 5], model=tiny("gpt2")))


def test_mistakes_are_named(command, toy):
    assert "needs --model" in command.refuses("trace", TEXT, "--heads", "1.0")
    assert "for the toy alone" in command.refuses("trace", TEXT, "--model", toy, "--hard")
    assert "empty" in command.refuses("trace", "--model", toy)
    assert "context is 128" in command.refuses("trace", "kiwi " * 128, "--model", toy)


def test_an_option_that_would_do_nothing_is_an_error(command, toy, tmp_path):
    out = ["--out", tmp_path / "out"]
    for arguments, option in (
        (["trace", "a b a", "--hard", "--gains", "3,2,4"], "--gains"),
        (["trace", "a b a", "--seed", 3], "--seed"),
        (["trace", TEXT, "--model", toy, "--heads", "1.0", "--sequences", 9], "--sequences"),
        (["graft", toy, *out, "--part", "shift", "--heads", "1.0"], "--heads"),
        (["graft", toy, *out, "--part", "shift", "--allow", 0], "--allow"),
        (["graft", toy, *out, "--field", "body"], "--field"),
        (["build", *out, "--route", "other", "--split", "weak"], "--split"),
        (["scan", toy, "--field", "body"], "--field"),
    ):
        assert command.refuses(*arguments).startswith(f"Error: {option} ")
