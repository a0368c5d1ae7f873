"""Each family against plain transformers, under its default attention and under eager."""

from functools import cache

import numpy as np
import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import HEADS, LAYERS, VARIANTS, tiny

import headsmith
from headsmith.analysis.experiment import run_experiment
from headsmith.heads import read_heads
from headsmith.models.intervention import without
from headsmith.models.loading import open_model
from headsmith.models.running import Plan
from headsmith.probes.repeats import Settings

SOME_HEADS = ["0.1", "1.0", "1.4", "2.2", "2.3"]
PROBES = {"sequences": 4, "length": 11}
every_family = pytest.mark.parametrize("variant", VARIANTS)


@cache
def eager(variant):
    """The same weights, as a model whose patterns can be read and whose hooks all fire."""
    if variant != "bloom/sliced":
        return tiny(variant, "eager")
    model = tiny(variant, "eager", slow_but_exact=False)
    for block in model.transformer.h:  # which is what the sliced path computes
        block.self_attention.dense.bias = block.mlp.dense_4h_to_h.bias = None
    return model


@cache
def finding(variant):
    return headsmith.find(tiny(variant), previous="0.1,1.4", induction="2.3,2.4,1.2", **PROBES)


@every_family
@pytest.mark.parametrize("length", [11, 140], ids=["whole", "in chunks"])
def test_scores_and_loss(variant, length):
    changes = {"vocab_size": 211}
    scan = headsmith.scan(tiny(variant, **changes), sequences=3, length=length)
    plain = tiny(variant, "eager", **changes)
    patterns = reference.patterns(plain, scan.probes.tokens)
    for role in ("previous_token", "duplicate_token", "induction"):
        got = np.reshape([getattr(head, role) for head in scan.heads.values()], (LAYERS, HEADS))
        np.testing.assert_allclose(got, reference.scores(patterns, scan.probes, role), atol=2e-6)
    for model in (plain, tiny(variant, **changes)):
        loss, accuracy = reference.copying(model, scan.probes)
        assert (scan.copying.loss.value, scan.copy_accuracy) == pytest.approx(
            (loss, accuracy), abs=1e-4
        )


@every_family
def test_a_resumed_run_gives_the_same_logits(variant):
    model = open_model(tiny(variant))
    tokens = np.random.default_rng(0).integers(3, 100, (2, 29))
    recording = model.record(tokens)
    for layer in range(LAYERS):
        hidden = model.run(tokens, Plan(resume=(recording, layer)))
        wanted = eager(variant)(torch.tensor(tokens)).logits
        torch.testing.assert_close(model.unembedding.logits(hidden), wanted, atol=1e-4, rtol=0)


@every_family
def test_removing_heads(variant):
    model, plain = headsmith.load(tiny(variant)), eager(variant)
    zeroed = headsmith.ablate(model, "0.5,1.0,2.3", each=True, method="zero", **PROBES)
    intact = reference.copying(plain, zeroed.probes)[0]
    for head, rise in zeroed.effects.items():
        edited = reference.with_zeroed_weights(plain, head)
        assert rise == pytest.approx(reference.copying(edited, zeroed.probes)[0] - intact, abs=1e-5)
    for method in ("mean", "resample"):
        both = headsmith.ablate(model, ["2.3", "1.0"], method=method, **PROBES)
        z = (
            reference.outputs(plain, both.donors)
            if both.donors
            else reference.means(plain, both.probes.tokens)
        )
        wanted = reference.loss_rise(plain, both.probes, ["1.0", "2.3"], z)
        assert both.effects == {"1.0+2.3": pytest.approx(wanted, abs=1e-5)}


@every_family
@settings(max_examples=4)
@given(toggled=st.lists(st.sets(st.sampled_from(SOME_HEADS), max_size=2), min_size=4, max_size=7))
def test_runs_that_share_their_beginnings_give_what_each_gives_alone(variant, toggled):
    model, plain = open_model(tiny(variant)), eager(variant)
    recipe = Settings(**PROBES).fitted(model.vocabulary, model.context)
    groups = [{"0.1", "1.0", "2.3"} ^ heads for heads in toggled]
    with model.at_work():
        experiment = run_experiment(model, recipe.draw())
        outcomes = experiment.outcomes([without(read_heads(group)) for group in groups], "")
    probes = recipe.describe(experiment.probes)
    means = reference.means(plain, probes.tokens)
    for group, outcome in zip(groups, outcomes, strict=True):
        wanted = reference.loss_rise(plain, probes, group, means)
        assert (outcome.loss - experiment.intact.loss).mean() == pytest.approx(wanted, abs=2e-5)


@every_family
def test_edges_against_brute_force(variant):
    found = finding(variant)
    patcher = reference.PathPatcher(eager(variant), found.probes.tokens, found.confirmation)
    paths = [("0.1", "2.3"), ("1.4", "2.4"), ("mlp.0", "2.3"), ("mlp.1", "2.4"), ("embed", "1.2")]
    for source, target in paths:
        for kind in ("query", "key", "value"):
            wanted = patcher.effect(source, target, kind)
            assert found.paths[target][kind][source] == pytest.approx(wanted, abs=1e-3, rel=5e-3)
    assert set(found.paths["1.2"]["key"]) == {"embed", "mlp.0", *(f"0.{n}" for n in range(HEADS))}


@pytest.mark.parametrize("variant", ["gpt2", "llama"])
def test_edges_beyond_the_start_token_against_brute_force(variant):
    found = finding(variant)
    patcher = reference.PathPatcher(eager(variant), found.probes.tokens, found.confirmation, 1)
    edges = [edge for edge in found.circuit.edges if not edge.from_head]
    assert edges
    for edge in edges:
        wanted = patcher.effect(edge.source, edge.target, edge.input)
        assert edge.effect_beyond_start == pytest.approx(wanted, abs=1e-4, rel=1e-3)


@every_family
def test_direct_effects(variant):
    found = finding(variant)
    patcher = reference.PathPatcher(eager(variant), found.probes.tokens, found.probes)
    for head in ("0.1", "2.3"):
        wanted = patcher.direct_effect(head, patcher.run(None, head, "value")[1])
        assert found.evidence[head].direct_effect.value == pytest.approx(wanted, abs=2e-5, rel=1e-3)


# These add to the scores something that is no weight of one head; the checks in `find` cover them.
BEYOND_WEIGHTS = ("bloom", "falcon/alibi", "gemma2", "gpt_oss", "olmo")


@every_family
def test_a_heads_weights_give_its_pattern_and_output(variant):
    ids = [1, *np.random.default_rng(0).integers(3, 100, 12).tolist()]
    model, plain = headsmith.load(tiny(variant)), eager(variant)
    weights, real = model.weights("1.4"), reference.patterns(plain, [ids])[1, 0, 4]
    np.testing.assert_allclose(model.pattern(ids, "1.4"), real, atol=1e-5)
    stream = plain(torch.tensor([ids]), output_hidden_states=True).hidden_states[1][0].numpy()
    x = reference.normed(stream, weights.norm)
    limit = getattr(plain.config, "clip_qkv", None) or np.inf
    z = reference.outputs(plain, [ids])[1][0]
    own = torch.zeros_like(z)
    part = reference.columns(plain, "1.4")
    own[:, part] = z[:, part]
    added = real @ (x @ weights.W_V + weights.b_V).clip(-limit, limit) @ weights.W_O + weights.b_O
    np.testing.assert_allclose(added, reference.projection(plain, 1)(own), atol=1e-4)
    if not variant.startswith(BEYOND_WEIGHTS):
        q = reference.rotated(
            reference.normed(x @ weights.W_Q + weights.b_Q, weights.query_norm), weights
        )
        k = reference.rotated(
            reference.normed(x @ weights.W_K + weights.b_K, weights.key_norm), weights
        )
        rebuilt = np.tril(np.exp(q @ k.T * weights.scale))
        np.testing.assert_allclose(rebuilt / rebuilt.sum(1, keepdims=True), real, atol=1e-4)


@every_family
def test_a_random_model_is_at_chance_and_says_what_it_leaves_out(variant):
    found = finding(variant)
    likeness = found.likeness
    assert found.circuit.verdict == ("inconclusive" if found.out_of_reach else "absent")
    assert max(*likeness.match.values(), *likeness.copy.values(), likeness.copy_together) < 0.1
    for shift in likeness.shifts.values():
        assert shift.score < 0.3
        assert (shift.frequencies is None) == bool(shift.no_frequencies)
    learned = variant.startswith(("gpt2", "opt")) or variant == "gpt_neo"
    assert ("where_i_am" in likeness.blocks.blocks) == learned == (not likeness.blocks.no_positions)


@pytest.mark.parametrize(
    ("variant", "changes", "cause"),
    [
        ("bert", {"intermediate_size": 37}, "cannot analyse"),
        ("mamba", {}, "none of its layers gives"),
        ("diffllama", {"intermediate_size": 37}, "cannot analyse"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "later tokens"),
    ],
)
def test_other_kinds_are_refused(variant, changes, cause):
    with pytest.raises(headsmith.HeadsmithError, match=cause):
        headsmith.scan(tiny(variant, **changes))


@pytest.mark.parametrize("variant", ["mistral", "gemma2", "gpt_neo"])
def test_a_short_window_is_out_of_reach_and_not_absent(variant):
    found = headsmith.find(tiny(variant))
    assert found.circuit.verdict == "inconclusive"
    assert "out of reach" in found.circuit.reason
    assert "--length 10" in found.circuit.reason
    blind = {int(h[0]) for h in found.heads} - {
        int(h[0]) for h, s in found.heads.items() if s.induction
    }
    assert set(found.out_of_reach) == blind
    assert headsmith.scan(tiny(variant), length=10).out_of_reach == []
    assert headsmith.scan(tiny(variant), length=11).out_of_reach == sorted(blind)
