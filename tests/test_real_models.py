"""Published models, against plain transformers and against the heads known from the literature."""

import numpy as np
import pytest
import reference
from transformers import AutoModelForCausalLM

import headsmith

pytestmark = pytest.mark.hub
KNOWN = {
    "EleutherAI/pythia-14m": ("2.2", {"3.1", "3.3"}),
    "EleutherAI/pythia-70m": ("2.1", {"3.6", "3.5", "3.1"}),
    "openai-community/gpt2": ("4.11", {"5.5", "6.9", "7.10", "5.1"}),
    "HuggingFaceTB/SmolLM2-135M": ("16.0", {"18.6", "18.7", "17.3"}),
}


def plain(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32", attn_implementation="eager")
    return model.requires_grad_(False)


def key_edges(found):
    return {(edge.source, edge.target) for edge in found.circuit.edges if edge.input == "key"}


@pytest.mark.parametrize("name", KNOWN)
def test_scan(name):
    scan, model = headsmith.scan(name), plain(name)
    patterns = reference.patterns(model, scan.probes.tokens)
    for role in ("previous_token", "duplicate_token", "induction"):
        got = [getattr(head, role) for head in scan.heads.values()]
        np.testing.assert_allclose(
            got, reference.scores(patterns, scan.probes, role).ravel(), atol=2e-3
        )
    wanted = reference.copying(model, scan.probes)
    assert (scan.copying.loss.value, scan.copy_accuracy) == pytest.approx(wanted, abs=0.011)
    previous, induction = KNOWN[name]
    assert previous in scan.top("previous_token", 2)
    assert induction <= set(scan.top("induction", 6))


def test_pythia_as_from_pretrained_gives_it(pythia):
    model = AutoModelForCausalLM.from_pretrained("EleutherAI/pythia-70m")
    assert str(model.dtype) == "torch.float16"
    given, wanted = headsmith.scan(model), headsmith.scan(pythia)
    assert (given.heads, given.model.fingerprint) == (wanted.heads, wanted.model.fingerprint)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_pythia_is_refused_in_half_precision(dtype):
    with pytest.raises(headsmith.HeadsmithError, match="Use --dtype float32"):
        headsmith.scan("EleutherAI/pythia-70m", dtype=dtype)


def test_pythias_circuit(pythia_finding):
    found = pythia_finding
    assert (found.circuit.verdict, found.circuit.previous_token_heads) == ("present", ["2.1"])
    assert {"3.6", "3.5", "3.1", "3.3"} <= set(found.circuit.induction_heads)
    assert {("2.1", "3.6"), ("2.1", "3.5"), ("2.1", "3.1")} <= key_edges(found)
    assert [answer.form for answer in found.likeness.answer.values()] == [
        "clean",
        "faint",
        "smeared",
    ]
    assert len(str(found).splitlines()) <= 40


def test_pythias_edges_and_heads_against_brute_force(pythia, pythia_finding):
    found = pythia_finding
    patcher = reference.PathPatcher(plain(pythia.name), found.probes.tokens, found.confirmation)
    for source, kind in (("2.1", "key"), ("mlp.0", "query")):
        wanted = patcher.effect(source, "3.6", kind)
        assert found.paths["3.6"][kind][source] == pytest.approx(wanted, abs=5e-3)
    each = headsmith.ablate(pythia, each=True)
    matter = {head for head, effect in each.details.items() if effect.damage.value >= 0.05}
    circuit = found.circuit
    assert matter <= {
        *circuit.induction_heads,
        *circuit.previous_token_heads,
        *circuit.earlier_token_heads,
        *circuit.supporting_heads,
    }


def test_gpt2s_circuit(gpt2_finding):
    found = gpt2_finding
    assert found.circuit.verdict == "present"
    assert {("4.11", "5.1"), ("4.11", "5.5"), ("4.11", "6.9")} <= key_edges(found)
    assert "10.7" in found.circuit.suppressing_heads
    assert found.likeness.shifts["4.11"].by_content
    assert "Content does the work, supplied by" in found.likeness.answer["shift"].text


def test_a_pattern_on_text(pythia):
    text = "Mr Dursley met Mr D"
    tokens, pattern = pythia.tokens(text), pythia.pattern(text, "2.1")
    assert "".join(tokens) == "<|endoftext|>" + text
    assert pattern.shape == (len(tokens),) * 2
    assert pattern.sum(1) == pytest.approx(1, abs=1e-5)
    assert [label[0] for label in pythia.tokens("🙂")[1:]] == ["🙂"] * (
        len(pythia.tokens("🙂")) - 1
    )
