import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headsmith
from headsmith.handmade import circuit
from headsmith.handmade.induction import three_matrices

FRUIT = "apple,banana,cherry,kiwi,lemon"
MATCHED = [0.0171, 0.0171, 0.9316, 0.0171, 0.0171]
sequences = st.lists(st.sampled_from(["a", "b", "c", "來", "🙂", "<s>"]), min_size=1, max_size=60)


@pytest.mark.parametrize(
    ("text", "probabilities", "attention", "prediction"),
    [
        ("banana apple cherry banana", [0.8704, 0.0653, 0.0224, 0.021, 0.021], MATCHED, "apple"),
        ("apple banana cherry apple", [0.0653, 0.8704, 0.0224, 0.021, 0.021], MATCHED, "banana"),
        ("apple banana cherry kiwi", [0.1621, 0.1621, 0.1621, 0.4408, 0.0728], [0.2] * 5, None),
    ],
)
def test_the_fruit_examples_to_four_decimals(command, text, probabilities, attention, prediction):
    result = command.json("trace", text, "--vocab", FRUIT, "--gains", "3,2,4")
    assert list(result["probabilities"].values()) == pytest.approx(probabilities, abs=5e-5)
    assert result["attention"] == pytest.approx(attention, abs=5e-5 if prediction else 1e-4)
    assert (result["prediction"], result["matched"]) == (prediction, prediction is not None)


def test_hard_attention_on_the_letter_examples():
    first = headsmith.trace(hard=True)
    seen = [(t.attention, t.prediction) for t in (first, *first.more_examples)]
    assert seen == [([0, 1, 0, 0], "C"), ([0, 1, 0, 0], "B"), ([0.5, 0.5], None)]


@given(sequences, st.booleans())
def test_the_circuit_is_a_lookup(words, hard):
    followers = Counter(words[i + 1] for i in range(len(words) - 1) if words[i] == words[-1])
    leaders = [word for word, count in followers.items() if count == max(followers.values())]
    trace = headsmith.trace(words, hard=hard)
    assert trace.matched == bool(followers)
    assert trace.prediction == (leaders[0] if len(leaders) == 1 else None)
    assert set(trace.tied) == (set(leaders) if len(leaders) > 1 else set())
    matches = [i if hard else i + 2 for i in range(len(words) - 1) if words[i] == words[-1]]
    for position in matches:
        assert trace.attention[position] == pytest.approx(1 / len(matches), rel=0.01)


@pytest.mark.parametrize("length", [2, 3, 17, 300, 2048])
def test_one_match_gets_99_percent_at_every_length(length):
    words = [f"w{n % 200 + 1}" for n in range(length)]
    words[0] = words[-1] = "cue"
    trace = headsmith.trace(words)
    assert trace.attention[2] >= 0.99
    assert trace.probabilities[words[1]] >= 0.99
    assert len(str(trace).splitlines()) < 90


def test_one_more_vote_beats_the_token_in_the_stream():
    words = ["a"] * 101 + ["b", "a"] * 101
    assert headsmith.trace(words).continuations == {"a": 100, "b": 101}
    assert headsmith.trace(words).prediction == "b"


def test_the_three_matrices_are_a_shift_and_two_identities():
    found = three_matrices(7, circuit.Gains(3, 2, 4))
    assert np.array_equal(found["shift"], 9 * np.eye(7, k=-1))
    assert np.array_equal(found["match"], 4 * np.eye(7))
    assert np.array_equal(found["copy"], 4 * np.eye(7))


@pytest.mark.parametrize(
    ("options", "lesson"),
    [
        (["--gains", "1,1,4"], "Attention leaks"),
        (["--gains", "3,2,1"], "already in the stream wins"),
        (["--no-bos"], "its own predecessor"),
        (["--weights"], "W_O (3 × 11) writes to “before me”"),
        ([], "SELECT what_i_am FROM stream WHERE before_me = 'banana'"),
    ],
)
def test_a_learner_is_told_why(command, options, lesson):
    assert lesson in command.prints("trace", "banana apple cherry banana", *options)


def test_ties_and_misses_are_said_as_such(command):
    assert "a tie. b, c each followed a 1 time" in command.prints("trace", "a b a c a")
    assert "nothing matches" in command.prints("trace", "a")
    assert "nothing matches" in command.prints("trace", "a", "--hard")


def test_words_stay_text(command):
    printed = command.prints("trace", "[red] :smile: \x1b[31m it's [red] it's")
    assert "[red] :smile: \\x1b[31m" in printed
    assert "\x1b" not in printed
    assert "before_me = 'it''s'" in printed


def test_both_spellings_of_an_accent_match():
    assert headsmith.trace("caf\u00e9 noir cafe\u0301").prediction == "noir"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([" "], "empty"),
        (["a z", "--vocab", "a,b"], "'z' is not in --vocab"),
        (["a", "--vocab", "a,a"], "twice"),
        (["a " * 2049], "limit is 2,048"),
        (["a", "--gains", "1,2"], "three numbers"),
        (["a", "--gains", "1,nan,2"], "three numbers"),
        (["a", "--hard", "--weights"], "no weight matrices"),
    ],
)
def test_mistakes_are_named(command, arguments, cause):
    assert cause in command.refuses("trace", *arguments)


@pytest.mark.parametrize(
    "arguments",
    [["trace"], ["trace", "--toy", "suppress"], ["toy"], ["--help"], ["find", "--help"]],
)
def test_no_torch_is_imported(arguments):
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "headsmith", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "plotly"}
