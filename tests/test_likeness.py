import numpy as np
import pytest
import reference
import torch
from tiny import tiny
from transformers import AutoModelForCausalLM

import headsmith

bases = pytest.mark.parametrize("basis", ["standard", "random"])
schemes = pytest.mark.parametrize("positions", ["learned", "rotary"])


@bases
@schemes
def test_the_planted_circuit_scores_one_and_its_blocks_are_recovered(planted, positions, basis):
    folder = planted(positions=positions, basis=basis).out
    found = headsmith.find(folder)
    likeness, blocks = found.likeness, found.likeness.blocks
    assert min(likeness.shift["0.0"], likeness.match["0.0>1.0"], likeness.copy["1.0"]) >= 0.99
    assert [answer.form for answer in likeness.answer.values()] == ["clean"] * 3
    assert likeness.unrelated.max < 0.1
    sizes = {"what_i_am": 63, "before_me": 63} | (
        {"where_i_am": 126} if positions == "learned" else {}
    )
    assert {name: block.dimensions for name, block in blocks.blocks.items()} == sizes
    assert all(block.accuracy == 1 for block in blocks.blocks.values())
    assert all(overlap.smallest_angle > 85 for overlap in blocks.overlaps)
    for head, role in (("0.0", "previous_token"), ("1.0", "induction")):
        for matrix, shares in blocks.toy[role].items():
            home = max(shares, key=shares.get)
            assert shares[home] == 1
            assert blocks.tables[head][matrix].get(home, 1) > 0.96
    embedding = (
        AutoModelForCausalLM.from_pretrained(folder).get_input_embeddings().weight[2:].detach()
    )
    words = (embedding - embedding.mean(0)).numpy()
    assert (
        np.square(words @ found.matrices.blocks["what_i_am"]).sum() / np.square(words).sum() > 0.999
    )


@pytest.mark.parametrize("k", [2, 3, 4])
@pytest.mark.parametrize(
    ("split", "form", "way"),
    [
        ("redundant", "repeated", None),
        ("weak", "smeared", "weak"),
        ("vocabulary", "smeared", "vocabulary"),
    ],
)
def test_each_split_is_named_with_its_k(planted, split, form, way, k):
    previous, induction = (",".join(f"{layer}.{n}" for n in range(k)) for layer in (0, 1))
    built = planted(previous=previous, induction=induction, split=split, basis="random", context=64)
    likeness = headsmith.find(built.out).likeness
    copy, match = likeness.answer["copy"], likeness.answer["match"]
    assert (copy.form, copy.way, copy.k) == (form, way, k)
    assert (match.form, match.way, match.k) == (form, way, k * k if split == "redundant" else k)
    assert likeness.copy_together == 1
    if split == "vocabulary":
        shares = [step.effective.share for step in likeness.copy_curve]
        assert shares == pytest.approx(np.arange(1, k + 1) / k, abs=0.04)


@schemes
def test_the_matrices_are_in_the_units_of_scores_and_logits(planted, positions):
    built = planted(positions=positions)
    found, centred = headsmith.find(built.out), np.eye(64) - 1 / 64
    match, copy = found.matrices.match["0.0>1.0"], found.matrices.copy["1.0"]
    np.testing.assert_allclose(match, built.gains[1] ** 2 * centred, atol=0.05)
    np.testing.assert_allclose(copy, built.gains[2] * centred, atol=0.03)
    assert copy.rows[:2] == copy.columns[:2] == ["apple", "banana"]
    np.testing.assert_allclose(found.likeness.copies["1.0"].excerpt, copy, atol=1e-3)


def test_rows_are_the_token_read_and_columns_the_token_written(toy):
    model = AutoModelForCausalLM.from_pretrained(toy)
    for block in model.transformer.h:  # each head now writes the next word of the vocabulary
        written = block.attn.c_proj.weight.data
        written[:64] = written[:64].roll(-1, 0)
    matrices = headsmith.find(model, previous="0.0", induction="1.0").matrices
    assert matrices.copy["1.0"].values[:5].argmax(1).tolist() == [1, 2, 3, 4, 5]
    assert matrices.match["0.0>1.0"].values[1:6].argmax(1).tolist() == [0, 1, 2, 3, 4]


def test_rotary_phases_are_an_exact_step_back(planted):
    shift = headsmith.find(planted(positions="rotary").out).likeness.shifts["0.0"]
    carrying = [plane for plane in shift.frequencies if plane.share > 0.01]
    assert sum(plane.share for plane in carrying) > 0.98
    assert [p.phase for p in carrying] == pytest.approx([p.radians for p in carrying], abs=1e-3)
    assert max(map(abs, shift.content_scores)) < 0.01
    assert np.argmax(shift.position_scores) == 1


def test_resting_is_the_attention_on_the_start_token_before_the_repeat():
    model = tiny("llama", "eager")
    found = headsmith.find(model, previous="0.1", induction="2.3")
    wanted = reference.patterns(model, found.probes.tokens)[
        2, :, 3, 2 : found.probes.second_run, 0
    ].mean()
    assert found.likeness.resting["2.3"] == pytest.approx(wanted, abs=1e-6)


def test_the_toy_spreads_its_attention_when_nothing_matches(toy_finding):
    likeness = toy_finding.likeness
    assert likeness.resting["1.0"] == pytest.approx(likeness.resting_chance, abs=1e-3)


@pytest.mark.parametrize("variant", ["gpt2", "llama"])
def test_the_classical_scores_equal_their_definitions_on_full_matrices(variant):
    plain = tiny(variant)
    model = headsmith.load(plain)
    likeness = headsmith.find(model, previous="0.1", induction="2.3").likeness
    centre = np.eye(48) - (variant == "gpt2") / 48

    def circuits(head):
        w = model.weights(head)
        fold = centre * w.norm.gain
        return fold @ w.W_Q @ (fold @ w.W_K).T, fold @ w.W_V @ w.W_O @ centre

    (_, first), (qk, ov) = circuits("0.1"), circuits("2.3")
    size = np.linalg.norm
    wanted = {
        n: size(first @ m) / size(first) / size(m)
        for n, m in (("query", qk), ("key", qk.T), ("value", ov))
    }
    assert likeness.composition["0.1>2.3"].model_dump() == pytest.approx(wanted, abs=1e-5)

    final = plain.transformer.ln_f if variant == "gpt2" else plain.model.norm
    unembedding = (plain.lm_head.weight * final.weight).numpy()
    full = plain.get_input_embeddings().weight.numpy() @ ov @ (unembedding - unembedding.mean(0)).T
    values = torch.linalg.eigvals(torch.from_numpy(full))
    wanted = (values.sum().real / values.abs().sum()).item()
    assert likeness.eigenvalue_positivity["2.3"] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("variant", ["llama", "gpt_neox", "gptj", "falcon/grouped", "granite"])
def test_the_raw_match_equals_its_definition(variant):
    """From the stored weights, with the key of the right group and the probes' distance."""
    plain = tiny(variant, "eager")
    model = headsmith.load(plain)
    found = headsmith.find(model, previous="0.1", induction="2.4")
    first, second = model.weights("0.1"), model.weights("2.4")
    tokens = plain.get_input_embeddings().weight[found.likeness.token_ids].numpy()

    def read(weights):
        x = reference.normed(tokens, weights.norm)
        return x - x.mean(0)

    written = read(first) @ first.W_V @ first.W_O
    keys = (
        (written - second.norm.centred * written.mean(1, keepdims=True))
        * second.norm.gain
        @ second.W_K
    )
    distance = np.full(len(tokens), found.likeness.distance)
    matrix = reference.rotated(read(second) @ second.W_Q, second, distance) @ keys.T
    margin = (matrix.diagonal() - (matrix - 1e9 * np.eye(len(matrix))).max(1)).mean()
    raw = found.likeness.matches["0.1>2.4"].raw  # in units that the stream's size sets
    assert raw.strength / raw.margin == pytest.approx(matrix.diagonal().mean() / margin, abs=1e-4)
    assert found.likeness.distance == round(
        np.mean([found.probes.second_run - n - 1 for n in found.probes.first_run])
    )


def test_a_random_model_has_no_before_me_block():
    blocks = headsmith.find(tiny("gpt2")).likeness.blocks
    assert blocks.blocks["before_me"].dimensions == 0
    for table in blocks.tables.values():
        assert table["W_K"]["what_i_am"] == pytest.approx(blocks.chance["what_i_am"], abs=0.15)
