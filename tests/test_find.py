"""The proof: each figure is what an independent intervention gives."""

from types import SimpleNamespace

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import tiny
from transformers import AutoModelForCausalLM

import headsmith
from headsmith.analysis.attribution import guessed_effects
from headsmith.analysis.experiment import run_experiment
from headsmith.analysis.search import rules
from headsmith.analysis.search.proof import control_sets
from headsmith.api.loaded import opened
from headsmith.heads import Head
from headsmith.probes.repeats import Settings

NOISY = {"layers": 3, "induction": "2.0,2.1,2.2", "split": "weak", "noise": 1.0, "context": 64}


@pytest.fixture(scope="module")
def noisy(planted):
    folder = planted(**NOISY).out
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    return headsmith.find(folder, seed=3), plain.requires_grad_(False)


def first(probes, count):
    return SimpleNamespace(tokens=probes.tokens[:count], second_run=probes.second_run)


def rise(found, plain, heads, effect):
    means = reference.means(plain, found.probes.tokens)
    probes = first(found.confirmation, effect.loss_rise.sequences)
    return reference.loss_rise(plain, probes, heads, means)


def test_every_reported_effect_is_a_real_intervention(noisy):
    check_effects(*noisy)


def test_effects_hold_on_the_probes_that_are_added_for_precision(noisy, monkeypatch):
    monkeypatch.setattr(rules, "PRECISION", 0.001)
    monkeypatch.setattr(rules, "MOST_SEQUENCES", 13)
    found = headsmith.find(noisy[0].model.id)
    assert found.proof.all_members.loss_rise.sequences > found.probes.sequences
    check_effects(found, noisy[1])


def check_effects(found, plain):
    members = {*found.circuit.induction_heads, *found.circuit.previous_token_heads}
    checks = [
        (members, found.proof.all_members),
        (set(found.heads) - members, found.proof.sufficiency.members_only),
    ]
    for group in found.proof.necessity.values():
        checks += [(group.heads[: n + 1], effect) for n, effect in enumerate(group.smear)]
        checks += [(control.heads, control.effect) for control in group.controls]
    assert len(checks) > 20
    for heads, effect in checks:
        assert effect.loss_rise.value == pytest.approx(rise(found, plain, heads, effect), abs=1e-3)
        assert effect.damage.half_width <= 0.1


def test_the_proofs_summaries_follow_from_its_effects(noisy):
    proof = noisy[0].proof
    assert proof.unexplained == 1 - proof.all_members.damage.value
    for group in proof.necessity.values():
        damages = [control.effect.damage.value for control in group.controls]
        assert (group.control_median, group.control_max) == (np.median(damages), max(damages))


def test_the_heads_that_are_put_back_keep_what_is_said(noisy):
    found = headsmith.find(noisy[0].model.id, induction="2.0")
    enough = found.proof.sufficiency
    assert enough.kept < 0.9 <= enough.kept_with_returned
    removed = set(found.heads) - {"0.0", "2.0", *enough.returned}
    gap = enough.members_only.loss_rise.value / enough.members_only.damage.value
    damage = rise(found, noisy[1], removed, enough.members_only) / gap
    assert enough.kept_with_returned == pytest.approx(1 - damage, abs=1e-5)


def test_a_feed_without_backups_against_brute_force(planted):
    folder = planted(previous="0.0,0.1", split="weak", noise=0.5, context=64).out
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    found = headsmith.find(folder)
    patcher = reference.PathPatcher(
        plain.requires_grad_(False), found.probes.tokens, found.confirmation
    )
    both, other = (patcher.effect(source, "1.0", "key") for source in ("0.0+0.1", "0.1"))
    (edge,) = [e for e in found.circuit.edges if (e.source, e.input) == ("0.0", "key")]
    assert (edge.effect_without_backups, found.circuit.fed) == pytest.approx(
        (both - other, both), abs=1e-4
    )


def test_each_induction_head_counts_in_the_feed_by_what_it_restores(trained_finding):
    circuit, evidence = trained_finding.circuit, trained_finding.evidence
    (source,), heads = circuit.previous_token_heads, circuit.induction_heads
    lost = [trained_finding.paths[head]["key"][source] for head in heads]
    weights = [evidence[head].restores.value for head in heads]
    assert circuit.fed == pytest.approx(np.average(lost, weights=weights), abs=1e-6)


def test_the_table_of_members_shows_the_results_figures(planted):
    found = headsmith.find(planted(induction="1.0,1.1,1.2", split="vocabulary", noise=0.5).out)
    (source,) = found.circuit.previous_token_heads
    likeness, rows = found.likeness, found.tables()["members"]
    for head, row in zip(found.circuit.induction_heads, rows, strict=True):
        evidence = found.evidence[head]
        assert row == {
            "head": head,
            "tokens needed": 1,
            "induction": found.heads[head].induction,
            "restores alone": evidence.restores.value,
            "restores alone ±": evidence.restores.half_width,
            "direct effect": evidence.direct_effect.value,
            "key from": f"{source} ({found.paths[head]['key'][source]:.2f})",
            "match": likeness.match[f"{source}>{head}"],
            "copy": likeness.copy[head],
        }


def test_even_attention_scores_chance_and_a_tie_is_no_answer():
    model = tiny("llama")
    for block in model.model.layers:
        block.self_attn.q_proj.weight.zero_()
    model.lm_head.weight.zero_()
    scan = headsmith.scan(model)
    for role, chance in scan.chance:
        assert getattr(scan.heads["1.2"], role) == pytest.approx(chance, abs=1e-6)
    assert scan.copy_accuracy == 0


def test_restoring_a_head_alone(noisy):
    found, plain = noisy
    group, effect = found.circuit.induction_heads, found.proof.sufficiency.members_only
    both = [rise(found, plain, heads, effect) for heads in (group, group[1:])]
    gap = effect.loss_rise.value / effect.damage.value
    assert found.evidence[group[0]].restores.value == pytest.approx(
        (both[0] - both[1]) / gap, abs=2e-3
    )


def test_members_are_confirmed_on_other_probes(noisy):
    found, _ = noisy
    assert not {*map(tuple, found.probes.tokens)} & {*map(tuple, found.confirmation.tokens)}
    assert all(found.evidence[head].confirmed for head in found.circuit.induction_heads)


def test_hand_built_patterns_mend_noisy_heads(noisy):
    assert noisy[0].proof.sufficiency.hand_built_patterns.damage.value < 0


def test_the_smear_of_a_split_vocabulary_is_a_straight_line(planted):
    found = headsmith.find(
        planted(induction="1.0,1.1,1.2,1.3", split="vocabulary").out, sequences=16
    )
    group = found.proof.necessity["induction"]
    curve = np.array([effect.damage.value for effect in group.smear])
    assert curve / curve[-1] == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.08)
    assert group.carriers == 4


def test_backups_hide_from_single_removal_but_not_from_find(planted):
    folder = planted(previous="0.0,0.1", induction="1.0,1.1").out
    assert max(headsmith.ablate(folder, each=True).effects.values()) < 0.05
    circuit = headsmith.find(folder).circuit
    assert set(circuit.induction_heads) == {"1.0", "1.1"}
    keys = [edge for edge in circuit.edges if edge.input == "key"]
    assert len(keys) == 4
    assert all(edge.effect < 0.05 and edge.effect_without_backups > 0.9 for edge in keys)


def test_an_mlp_that_writes_only_at_the_start_is_no_real_edge(toy):
    model = AutoModelForCausalLM.from_pretrained(toy)
    blocks = model.transformer.h
    note = model.transformer.wte.weight[0].detach() / 100  # no word: it only swamps the norm

    def shout(_, __, output):
        first = torch.arange(output.shape[1])[:, None] == 0
        return output + first * 1e4 * note

    blocks[0].mlp.register_forward_hook(shout)
    edges = headsmith.find(model, previous="0.0", induction="1.0").circuit.edges
    (edge,) = [e for e in edges if (e.source, e.input) == ("mlp.0", "key")]
    assert edge.effect > 0.3
    assert edge.effect_beyond_start == pytest.approx(0, abs=1e-3)


def test_named_heads_get_the_same_tests(toy, toy_finding):
    same = headsmith.find(toy, previous="0.0", induction="1.0")
    assert (same.proof, same.circuit.edges) == (toy_finding.proof, toy_finding.circuit.edges)
    wrong = headsmith.find(toy, previous="0.1", induction="1.2")
    assert wrong.circuit.induction_heads == ["1.2"]
    assert not wrong.evidence["1.2"].confirmed
    assert wrong.circuit.verdict == "inconclusive"
    assert "Named, not confirmed" in str(wrong)


def test_a_member_that_was_not_named_is_not_called_a_look_alike(planted):
    found = headsmith.find(planted(previous="0.0,0.1", induction="1.0,1.1").out, induction="1.0")
    assert found.heads["1.1"].induction > 0.99
    assert found.circuit.look_alike_heads == []


@pytest.mark.parametrize("variant", ["gpt2", "gpt_neox", "llama"])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_random_model_has_no_circuit(variant, seed):
    found = headsmith.find(tiny(variant, seed=seed), seed=seed)
    assert (found.circuit.verdict, found.circuit.induction_heads, found.proof) == (
        "absent",
        [],
        None,
    )
    assert found.likeness.stand_ins


def test_a_model_of_one_layer_gets_an_answer():
    assert headsmith.find(tiny("gpt2", num_hidden_layers=1)).circuit.verdict == "absent"


def test_batches_change_nothing(planted, monkeypatch):
    folder = planted(**NOISY).out
    whole = headsmith.find(folder)
    monkeypatch.setattr("headsmith.models.model.Model.batch_size", lambda *_: 3)
    pieces = headsmith.find(folder)
    assert pieces.circuit.induction_heads == whole.circuit.induction_heads
    assert pieces.paths["2.1"]["key"] == pytest.approx(whole.paths["2.1"]["key"], abs=1e-4)
    assert pieces.proof.unexplained == pytest.approx(whole.proof.unexplained, abs=1e-4)
    assert pieces.likeness.match == pytest.approx(whole.likeness.match)


@given(
    st.sets(st.tuples(st.integers(0, 3), st.integers(0, 11)), min_size=1, max_size=14),
    st.integers(0, 9),
)
def test_controls_are_ten_distinct_sets_of_outsiders_from_the_same_layers(places, seed):
    group = sorted(Head(*place) for place in places)
    outsiders = [Head(n, k) for n in range(4) for k in range(12) if Head(n, k) not in group]
    sets = control_sets(group, outsiders, np.random.default_rng(seed))
    assert len(set(sets)) == 10
    assert all(len(drawn) == len(group) and drawn <= set(outsiders) for drawn in sets)
    layers = [head.layer for head in group]
    if max(map(layers.count, layers)) <= 4:
        assert all(sorted(head.layer for head in drawn) == layers for drawn in sets)


@pytest.mark.parametrize("variant", ["qwen3", "olmo2", "opt/post_norm"])
def test_likeness_and_guesses_do_not_move_with_free_memory(variant, monkeypatch):
    model, figures = headsmith.load(tiny(variant)), []
    for size in (1, 8):
        monkeypatch.setattr("headsmith.models.model.Model.batch_size", lambda *_, size=size: size)
        likeness = headsmith.find(model, previous="0.1", induction="2.3", length=6).likeness
        with opened(model) as ready:
            experiment = run_experiment(
                ready, Settings(length=6).fitted(ready.vocabulary, None).draw()
            )
            guesses = guessed_effects(experiment).ravel()
        parts = (likeness.matches["0.1>2.3"], likeness.copies["2.3"])
        figures.append([*(part.effective.strength for part in parts), *guesses])
    assert figures[0] == pytest.approx(figures[1], rel=1e-3, abs=1e-6)
