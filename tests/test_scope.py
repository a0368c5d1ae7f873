"""How far the answer holds: kinds of token, and how many tokens must match."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from tiny import tiny
from transformers import AutoModelForCausalLM, AutoTokenizer

import headsmith
from headsmith.analysis.likeness import answer
from headsmith.handmade.words import stock_words
from headsmith.probes.pools import Pool
from headsmith.probes.prefixes import draw_prefixes
from headsmith.probes.repeats import Recipe
from headsmith.results.base import Estimate
from headsmith.results.likeness import Grade

NUMBERS = [str(n) for n in range(32)]
CYRILLIC = [a + b + "а" for a in "бвгдзклм" for b in "нпрстфхц"]


def blind_to(planted, known, unknown):
    """A planted model that reads the `unknown` words as no word at all."""
    folder = planted(vocab=",".join([*known, *unknown]), context=64, heads=2).out
    model = AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    embedding = model.get_input_embeddings().weight
    embedding[-len(unknown) :] = embedding[1].clone()
    return headsmith.load(model, tokenizer=AutoTokenizer.from_pretrained(folder))


def test_a_head_that_fails_on_one_kind_is_reported(planted):
    model = blind_to(planted, stock_words(64), NUMBERS)
    found = headsmith.find(model, tokens=[list(range(2, 66))])
    words, numbers = found.by_tokens["the text"], found.by_tokens["numbers"]
    assert min(words.copy_accuracy, words.match["0.0>1.0"], words.copy_together) >= 0.99
    assert max(numbers.copy_accuracy, numbers.match["0.0>1.0"], numbers.copy_together) < 0.1
    said = headsmith.find(model).scope["tokens"]
    assert "numbers (0.00)" in said.partition("under half of")[2].partition(". ")[0]
    refused = headsmith.find(model, tokens="numbers").circuit
    assert refused.verdict == "inconclusive"
    assert "so try --tokens" in refused.reason


def test_absent_is_said_only_once_other_kinds_have_been_tried(planted):
    model = blind_to(planted, CYRILLIC, stock_words(64))
    found = headsmith.find(model)
    assert (found.circuit.verdict, found.probes.pool) == ("present", "non-ascii")
    assert "since it does not copy common words" in found.circuit.reason
    assert found.by_tokens["common"].copy_accuracy < 0.05
    assert min(found.copy_accuracy, found.likeness.copy_together) >= 0.99
    assert headsmith.trace("бна вна бна", model=model).chosen_by == "search"


def test_random_weights_are_at_chance():
    found = headsmith.find(tiny("llama", vocab_size=1500))
    assert (found.circuit.verdict, found.scope) == ("absent", {})
    assert "Also tried: arbitrary tokens" in found.circuit.reason
    likeness = found.likeness
    assert max(*likeness.match.values(), likeness.copy_together, likeness.copy_ceiling) < 0.02
    assert all(scores.copy_accuracy < 0.05 for scores in found.by_prefix.values())
    assert {found.form for found in likeness.answer.values()} == {"other"}


def test_the_toy_needs_one_token(toy_finding):
    assert [scores.copy_accuracy for scores in toy_finding.by_prefix.values()] == [1] * 4
    assert toy_finding.circuit.tokens_needed == {"1.0": 1}
    assert toy_finding.circuit.earlier_token_heads == []
    assert "One token is enough for 1.0." in toy_finding.scope["prefix"]
    assert toy_finding.likeness.copy_ceiling is None  # no token is left to fit on


def test_the_tokens_of_a_file(command, toy, tmp_path):
    path, words = tmp_path / "words.txt", stock_words(20)
    path.write_text(" ".join([*words, "unheard", *words]))
    found = command.json("find", toy, "--tokens", path)
    assert {token for row in found["probes"]["tokens"] for token in row[1:]} == set(range(2, 22))
    assert sorted(found["likeness"]["token_ids"]) == list(range(2, 22))
    assert (found["inputs"], found["probes"]["pool"]) == ({"tokens": str(path)}, "words.txt")
    assert "neither a file nor a kind" in command.refuses("scan", toy, "--tokens", "number")
    assert "--tokens numbers gives 0" in command.refuses("scan", toy, "--tokens", "numbers")
    assert "needs --model" in command.refuses("trace", "--tokens", "rare")


@given(st.integers(2, 60), st.integers(0, 7), st.integers(3, 90), st.integers(0, 9))
def test_a_prefix_matches_for_just_its_length_and_nothing_repeats_before(length, gap, size, seed):
    ids = np.arange(1, size + 1)
    prefixes = draw_prefixes(Recipe("varied", 1, length, gap, seed, 0, Pool("", ids, ids)))
    if prefixes is None:
        assert min(length + gap, size - 2) < 4
        return
    assert prefixes.tokens.shape[1] <= 1 + 2 * length + gap
    for row, other in zip(prefixes.tokens.tolist(), prefixes.mismatched().tokens, strict=True):
        first = prefixes.query(1)
        source = row.index(row[first])
        assert len(set(row[:first])) == first > source + prefixes.lengths[-1]
        assert row[source : source + len(row) - first] == row[first:]
        assert row[source - 1] not in (row[first - 1], 0)
        assert len(set(other[: first + 1])) == first + 1


def graded(**parts):
    def estimate(value):
        return Estimate(value=value, low=value - 0.03, high=value + 0.03, sequences=8)

    return {n: Grade(shape=estimate(a), strength=estimate(b)) for n, (a, b) in parts.items()}


@pytest.mark.parametrize(
    ("shape", "strength", "form", "close"),
    [
        (0.99, 0.95, "clean", False),
        (0.99, 0.02, "faint", False),
        (0.99, 0.79, "faint", True),
        (0.40, 0.95, "other", False),
    ],
)
def test_a_match_and_a_copy_meet_the_same_bar(shape, strength, form, close):
    match = answer.of_match(graded(**{"0.0>1.0": (shape, strength)}), {"0.0>1.0": np.eye(64)})
    copy = answer.of_copy(graded(**{"1.0": (shape, strength)}), {"1.0": np.eye(64)}, 64)
    assert (match.form, match.close) == (copy.form, copy.close) == (form, close)
    assert ("close" in match.text) == close


@pytest.mark.hub
def test_pythias_kinds_are_what_they_are_called(pythia):
    def drawn(kind):
        ids = headsmith.scan(pythia, tokens=kind, sequences=2).probes.tokens
        return [pythia.tokenizer.decode([token]) for row in ids for token in row[1:]]

    assert all(text.strip().isdigit() for text in drawn("numbers"))
    assert all(text[0] == " " and text[1:].istitle() for text in drawn("capitalised"))
    assert all(text[0] == " " and text.islower() for text in drawn("rare"))
    assert not any(char.isalnum() for text in drawn("punctuation") for char in text)
    assert not any(text.isascii() or "�" in text for text in drawn("non-ascii"))


@pytest.mark.hub
def test_pythia_has_both_kinds_of_head(pythia_finding):
    found = pythia_finding
    plain = AutoModelForCausalLM.from_pretrained(
        found.model.id, dtype="float32", attn_implementation="eager"
    ).requires_grad_(False)
    for matched in ("1", "4"):
        accuracy, _ = reference.at_prefix(plain, found.prefix_probes.tokens, 8, int(matched))
        assert found.by_prefix[matched].copy_accuracy == pytest.approx(accuracy, abs=0.03)
    assert found.by_prefix["1"].copy_accuracy < 0.4 < 0.7 < found.by_prefix["8"].copy_accuracy
    assert found.circuit.tokens_needed["3.6"] == 1 < found.circuit.tokens_needed["3.1"]
    assert set(found.circuit.earlier_token_heads) == {"2.1", "2.7"}
    assert found.evidence["2.7"].role == "earlier_token"
    assert max(found.likeness.copy.values()) < found.likeness.copy_together < 0.7
    assert "training's choice" in found.likeness.room
    assert next(iter(found.likeness.misses)) == "case or spacing"
