"""Toys that a learner writes: as files, as NumPy, and as checkpoints."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from random_toys import WORDS, random_toy, random_words
from transformers import AutoModelForCausalLM, AutoTokenizer

import headsmith
from headsmith import HeadsmithError, Toy
from headsmith.handmade.toy import STOCK

FRUIT, TEXT = "apple,banana,cherry,kiwi,lemon", "banana apple cherry banana"
INDUCTION = headsmith.toy("induction").text


def test_the_printed_file_is_the_stock_circuit(command, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(command("toy", "induction").stdout, "utf-8")
    own = command.json("trace", TEXT, "--toy", path, "--vocab", FRUIT)
    stock = command.json("trace", TEXT, "--gains", "3,2,4", "--vocab", FRUIT)
    assert own["probabilities"]["apple"] == pytest.approx(0.8704, abs=5e-5)
    assert (own["excerpt"], own["prediction"]) == (stock["excerpt"], "apple")
    assert all(name in command.prints("toy") for name in STOCK)


@pytest.mark.parametrize("name", STOCK)
def test_each_toy_succeeds_where_plain_induction_fails(command, name):
    toy = Toy.read(name)
    assert headsmith.trace(toy=name).probabilities[toy.answer] > 0.8
    assert (headsmith.trace(toy.example).prediction == toy.answer) == (name == "induction")
    assert Toy(**tomllib.loads(command("toy", name).stdout)).to_dict() == toy.to_dict()


def test_one_layer_cannot_do_induction():
    assert headsmith.trace("this that bear this", toy="skip-trigram").prediction != "that"


def test_the_sql_is_derived_from_the_terms(command):
    said = command.prints("trace", "--toy", "two-token")
    assert "SET two_before = (what_i_am of the row at where_i_am - 2)" in said
    assert "WHERE before_me = 'B' AND two_before = 'A'" in said
    assert "WHERE before_me = map('chien')" in command.prints("trace", "--toy", "translate")


def test_plain_matrices_run_as_attention_is_defined(tmp_path):
    random, words = np.random.default_rng(0), ["a", "é", "b", "a"]
    width, sizes = 2 * 5 + 7, {"W_Q": 3, "W_K": 3, "W_V": 4}
    layers = [
        [
            {name: random.normal(size=(width, size)) / 2 for name, size in sizes.items()}
            | {"W_O": random.normal(size=(4, width)) / 2}
            for _ in range(2)
        ]
        for _ in range(3)
    ]
    stream = np.eye(width)[10:15]
    stream[range(1, 5), [WORDS.index(word) for word in words]] = 1
    for heads in layers:
        x = torch.tensor(stream)
        for head in heads:
            q, k, v = (x @ torch.tensor(head[name]) for name in sizes)
            z = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1)
            stream = stream + z.numpy() @ head["W_O"]
    toy = Toy(layers, {"note": "token"}, WORDS)
    wanted = torch.tensor(stream[-1, :5]).softmax(0).tolist()
    for given_as in (toy, toy.save(tmp_path / "toy.toml")):
        trace = headsmith.trace(words, toy=given_as, weights=True)
        assert list(trace.probabilities.values()) == pytest.approx(wanted)
    assert "W_O" in str(trace)
    with pytest.raises(HeadsmithError, match="at least 9 positions"):
        headsmith.trace(words * 2, toy=toy)
    with pytest.raises(HeadsmithError, match=r"headsmith\.Toy"):
        headsmith.trace(words, weights=layers[0][0])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('read = "before_me"', 'read = "befor"', "“induction”, key term 1 has read = 'befor'"),
        ('write = "before_me"', 'write = "what_i_am"', "key term 1 reads before_me, which no"),
        ('read = "before_me"', 'read = "where_i_am"', "query term 1 has one entry for each word"),
        ("gain = 4", 'map = { apple = "pear" }', "value term 1 names “pear”"),
        ("gain = 4", "matrix = [[1, 2], [3, 4]]", "side of 2, where 5 are needed"),
        ("gain = 4", "matrix = [[1, 2], [3]]", "not rows of equal length"),
        ("gain = 4", "gian = 4", "value term 1 has “gian”, which means nothing there. Use gain"),
        ("gain = 4", "gain = nan", "Give a number"),
        ("gain = 4", 'gain = "__import__(1)"', "Give a number"),
        ("gain = 4", "back = 1", "needs a position block"),
        ("back = 1", "back = 1.5", "whole number"),
        ("gain = 4 }", 'gain = 4 }, { read = "what_i_am" }', "2 value and 1 output terms"),
        ('value = [{ read = "what_i_am" }]', "", "“previous token” needs one of value and W_V"),
        ('"token"', '"word"', 'Make it "token" or "position"'),
        ("[[layers]]", "[[layers", "is not TOML"),
        ("[[layers]]", "[[layers]]\n" * 4, "1 to 6 layers"),
        ("about", "#" * 10**6, "over 1 MB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_names_the_head_the_term_and_the_fix(command, tmp_path, old, new, said):
    (tmp_path / "toy.toml").write_text(INDUCTION.replace(old, new), "utf-8")
    assert said in command.refuses("trace", TEXT, "--toy", tmp_path / "toy.toml", "--vocab", FRUIT)


def test_options_that_a_toy_has_no_use_for_are_refused(command, tmp_path):
    assert "its own" in command.refuses("trace", "--toy", "induction", "--gains", "1,2,3")
    assert "one of: induction" in command.refuses("trace", "--toy", "twotoken")
    assert "--layers is for the stock" in command.refuses(
        "build", "--out", tmp_path, "--toy", "suppress", "--layers", 3
    )
    wide = Toy(
        [
            [
                {part: {"read": "where_i_am"} for part in ("query", "key", "value")}
                | {"output": {"write": "where_i_am"}}
            ]
            * 16
        ]
    )
    with pytest.raises(HeadsmithError, match="the limit is"):
        headsmith.trace("a " * 2000, toy=wide)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "toy.toml").write_text(INDUCTION, encoding, newline="\r\n")
    assert Toy.read(tmp_path / "toy.toml").to_dict() == Toy.read("induction").to_dict()


@given(st.integers(0, 10**6), st.sampled_from([None, [], {}, "", "x", -1, 1e308, True, [[]], [1]]))
def test_a_damaged_toy_runs_or_is_refused(seed, value):
    random, data = np.random.default_rng(seed), random_toy(seed).to_dict()
    holder, key = data, list(data)[random.integers(len(data))]
    while isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.85:
        holder = holder[key]
        key = (list(holder) if isinstance(holder, dict) else range(len(holder)))[
            random.integers(len(holder))
        ]
    holder[key] = value
    try:
        assert "Predict" in str(headsmith.trace(random_words(seed), toy=Toy(**data), weights=True))
    except HeadsmithError as error:
        assert str(error).endswith(".")


def in_transformers(folder, words):
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    chances = (
        model(tokenizer(" ".join(words), return_tensors="pt").input_ids).logits[0, -1].softmax(0)
    )
    return {word: chances[number].item() for word, number in tokenizer.get_vocab().items()}


def assert_same_probabilities(built, toy, words):
    trace = headsmith.trace(words, toy=toy, vocab=built.options["vocab"])
    wanted = trace.probabilities | {"<s>": 0, "<unk>": 0}
    assert in_transformers(built.out, trace.tokens) == pytest.approx(wanted, abs=0.02)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from(["standard", "random"]))
def test_a_built_toy_gives_the_traces_probabilities(tmp_path_factory, seed, basis):
    toy = random_toy(seed, loudest=2)
    built = headsmith.build(tmp_path_factory.mktemp("toy"), toy=toy, context=24, basis=basis)
    for n in range(3):
        assert_same_probabilities(built, toy, random_words(seed + n, 23))


@pytest.mark.parametrize("name", STOCK)
def test_each_toy_that_ships_is_built_and_measured(planted, name):
    built = planted(toy=name)
    assert_same_probabilities(built, name, None)
    found = headsmith.find(built.out)
    copies = name in ("induction", "two-token", "suppress")
    assert (found.circuit.verdict == "present") == copies
    assert found.circuit.suppressing_heads == (["2.0"] if name == "suppress" else [])


def test_a_head_that_needs_two_tokens_is_reported_as_such(planted):
    found = headsmith.find(planted(toy="two-token").out)
    circuit, one, two = found.circuit, found.by_prefix["1"], found.by_prefix["2"]
    assert (one.copy_accuracy, two.copy_accuracy, circuit.tokens_needed) == (0, 1, {"1.0": 2})
    assert "More must match for 1.0." in found.scope["prefix"]
    assert {(e.source, e.input) for e in circuit.earlier_token_edges} == {
        ("0.0", "query"),
        ("0.1", "key"),
    }
    assert (found.evidence["0.1"].role, circuit.supporting_heads) == ("earlier_token", [])
    assert found.likeness.answer["match"].form == "faint"
    assert found.proof.sufficiency.kept == pytest.approx(1, abs=0.01)
    drawn = found.figures()["circuit"]
    assert "0.1" in {note.text for note in drawn.layout.annotations}


@pytest.mark.hub
def test_the_part_that_a_head_carries_equals_plain_patching():
    name = "HuggingFaceTB/SmolLM2-135M"
    found = headsmith.find(name, previous="16.0", induction="18.7", sequences=4)
    plain = AutoModelForCausalLM.from_pretrained(name, dtype="float32", attn_implementation="eager")
    assert found.circuit.earlier_token_edges
    for edge in found.circuit.earlier_token_edges[:2]:
        wanted = reference.part_carried(
            plain.requires_grad_(False),
            found.prefix_probes,
            8,
            edge.source,
            edge.target,
            edge.input,
        )
        assert edge.effect == pytest.approx(wanted, abs=1e-3)


TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
ANSWERS = re.findall(
    r"On `([^`]+)`, [^\n]*? should give `(\w+)`.*?```diff\n(.*?)```", TUTORIAL, re.S
)


def test_the_manuals_python_runs():
    page = (Path(__file__).parents[1] / "docs" / "toys.md").read_text("utf-8")
    (code,) = re.findall("```python\n(.*?)```", page, re.S)
    exec(code)
    for name in STOCK:
        assert f"| `{name}` | {Toy.read(name).example} | {Toy.read(name).answer} |" in page


def test_the_tutorial_has_exercises():
    assert len(ANSWERS) >= 3


@pytest.mark.parametrize(("text", "word", "change"), ANSWERS)
def test_each_exercises_answer_works(text, word, change):
    old, new = (
        "\n".join(line[1:] for line in change.splitlines() if line[0] == sign) for sign in "-+"
    )
    assert INDUCTION.count(old) == 1
    assert headsmith.trace(text, toy="induction").prediction != word
    assert (
        headsmith.trace(text, toy=Toy(**tomllib.loads(INDUCTION.replace(old, new)))).prediction
        == word
    )
