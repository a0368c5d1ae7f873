import json
from itertools import product

import numpy as np
import pytest
import reference
import torch
from safetensors.torch import load_file
from tiny import VARIANTS, tiny
from transformers import AutoModelForCausalLM

import headsmith
from headsmith.heads import Head
from headsmith.making.grafting.control import best_within
from headsmith.making.grafting.editor import HeadEditor
from headsmith.making.grafting.evaluation import Evaluation
from headsmith.making.grafting.material import gather
from headsmith.making.grafting.solving import Affine
from headsmith.making.grafting.tuning import tune
from headsmith.models.sampling import sample
from headsmith.probes.repeats import Settings
from headsmith.results.base import Estimate
from headsmith.results.graft import HeadSetting, Standing

SMALL = {"basis": "random", "vocab": 32, "context": 64}


def changed(source, out):
    before, after = (AutoModelForCausalLM.from_pretrained(f).state_dict() for f in (source, out))
    return {
        name: (before[name] != after[name])
        for name in before
        if not torch.equal(before[name], after[name])
    }


def test_wiping_breaks_the_circuit_and_the_graft_restores_it(grafted):
    accuracy = {name: standing.copy_accuracy.value for name, standing in grafted.standings.items()}
    assert accuracy == pytest.approx({"original": 1, "wiped": 0, "grafted": 1}, abs=0.05)
    plain = AutoModelForCausalLM.from_pretrained(grafted.out).requires_grad_(False)
    wanted = (grafted.grafted.copy_loss.value, accuracy["grafted"])
    assert reference.copying(plain, grafted.probes) == pytest.approx(wanted, abs=1e-3)
    found = headsmith.find(grafted.out)
    assert (found.circuit.verdict, found.model.fingerprint) == ("present", grafted.fingerprint)
    assert min(found.likeness.shift["0.0"], found.likeness.match["0.0>1.0"]) > 0.95


@pytest.mark.parametrize("positions", ["learned", "rotary"])
def test_the_toy_takes_the_place_of_a_circuit_that_is_spread_over_heads(
    planted, tmp_path, positions
):
    spread = {"previous": "0.0,0.1", "induction": "1.0,1.2", "split": "redundant"}
    source = planted(positions=positions, **spread, **SMALL).out
    graft = headsmith.graft(source, tmp_path, part="toy")
    plain = AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
    assert reference.copying(plain, graft.probes)[1] > 0.95
    found = headsmith.find(tmp_path)
    assert found.circuit.previous_token_heads == graft.previous_token_heads
    assert found.circuit.induction_heads == graft.induction_heads
    kept = [*graft.previous_token_heads, *graft.induction_heads]
    assert (len(kept), sorted([*kept, *graft.removed])) == (2, ["0.0", "0.1", "1.0", "1.2"])
    assert [answer.form for answer in found.likeness.answer.values()] == ["clean"] * 3
    before, after = headsmith.load(source), headsmith.load(tmp_path)
    for head, name in product(kept, ("W_Q", "W_K", "W_V", "W_O")):
        assert not np.allclose(*(getattr(m.weights(head), name) for m in (before, after)))
    assert not any(after.weights(head).W_O.any() for head in graft.removed)


def test_a_removed_member_leaves_its_mean_in_the_bias():
    plain, mean, tokens = tiny("gpt_neox"), torch.randn(48), torch.arange(3, 20)[None]
    editor = HeadEditor(headsmith.load(plain)._model, [Head(1, 2)])
    editor.remove(Head(1, 2), mean[16:24])
    with reference.replacing(plain, "1.2", mean):
        torch.testing.assert_close(editor.model.network(tokens).logits, plain(tokens).logits)


def test_where_no_shift_can_be_built_the_toy_keeps_the_trained_one(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("headsmith.making.grafting.shift._LEAST", 1.1)
    graft = headsmith.graft(trained.out, tmp_path, part="toy", allow=10)
    assert "kept as they are" in " ".join(str(graft).split())
    assert graft.grafted.copy_accuracy.value > 0.8
    assert not any(".h.0." in name for name in changed(trained.out, tmp_path))


@pytest.mark.parametrize("kv_heads", [2, 1])
def test_the_copy_changes_only_values_and_outputs(planted, tmp_path, kv_heads):
    source = planted(positions="rotary", heads=2, kv_heads=kv_heads, **SMALL).out
    graft = headsmith.graft(source, tmp_path, part="copy")
    plain = AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
    assert reference.copying(plain, graft.probes)[1] > 0.95
    touched = {name.split(".")[-2] for name in changed(source, tmp_path)}
    assert touched == ({"o_proj"} if kv_heads == 1 else {"o_proj", "v_proj"})
    assert ("share the values" in " ".join(str(graft).split())) == (kv_heads == 1)
    if kv_heads == 1:
        with pytest.raises(headsmith.HeadsmithError, match="cannot be built whole"):
            headsmith.graft(source, tmp_path / "toy", part="toy")
        return
    values = []
    with plain.model.layers[1].self_attn.v_proj.register_forward_hook(
        lambda *call: values.append(call[2][0].chunk(2, -1)[0].norm(dim=-1))
    ):
        plain(torch.tensor(graft.probes.tokens[:1]))
    assert values[0][0] < 1e-3 * values[0][1:].mean()  # a resting head writes nothing


def test_one_seed_gives_one_graft_and_another_nearly_the_same(trained, tmp_path):
    same, other = (headsmith.graft(trained.out, tmp_path / str(n), part="toy") for n in (0, 1))
    assert same.fingerprint == other.fingerprint
    other = headsmith.graft(trained.out, tmp_path / "2", part="toy", seed=1)
    assert other.fingerprint != same.fingerprint
    accuracies = (one.grafted.copy_accuracy.value for one in (same, other))
    assert next(accuracies) == pytest.approx(next(accuracies), abs=0.05)


@pytest.mark.parametrize("limit", np.random.default_rng(0).uniform(0.02, 0.9, 8))
def test_tuning_lands_just_within_the_limit(limit):
    def measure(setting):
        loud = setting.loudness
        accuracy, prose = (Estimate(value=value, sequences=1) for value in (loud, loud**2))
        return Standing(copy_accuracy=accuracy, copy_loss=prose, prose_loss=prose)

    trials, best = tune([[HeadSetting(loudness=n / 8) for n in range(9)]], measure, limit)
    assert limit**0.5 - 0.025 < trials[best][0].loudness <= limit**0.5


def test_a_graft_that_passes_its_limit_on_the_judging_prose_says_so(grafted):
    worse = grafted.model_copy(deep=True, update={"allow": 0.1})
    assert "exceeds" not in str(worse)
    worse.grafted.prose_loss.value = worse.original.prose_loss.value + 0.35
    assert "exceeds it by 0.250 nats" in " ".join(str(worse).split())


def test_the_control_is_the_trained_heads_scaled_in_plain_transformers(trained, tmp_path):
    graft = headsmith.graft(trained.out, tmp_path, part="match")
    control, plain = graft.control, AutoModelForCausalLM.from_pretrained(trained.out)
    plain.requires_grad_(False)
    model = headsmith.load(trained.out)._model
    material = gather(model, Settings().fitted(model.vocabulary, model.context), None)
    windows = [torch.tensor(window)[None] for window in material.report.prose]
    seen, output = [], reference.projection(plain, 1)
    with output.register_forward_pre_hook(lambda _, z: seen.append(z[0][0])):
        for window in material.tuning.prose:
            plain(torch.tensor(window)[None])
    mean, size = torch.cat(seen).mean(0), plain.config.hidden_size // graft.model.heads
    scaled = torch.tensor([f"1.{n // size}" in graft.induction_heads for n in range(len(mean))])

    def prose():
        losses = [float(plain(window, labels=window).loss) for window in windows]
        return np.average(losses, weights=material.report.sizes)

    usual = prose()
    assert len(control.scales) >= 3
    for scale, trade in zip(control.scales, control.trained, strict=True):
        with output.register_forward_pre_hook(
            lambda _, z, scale=scale: (torch.where(scaled, mean + scale * (z[0] - mean), z[0]),)
        ):
            wanted = prose() - usual, reference.copying(plain, graft.probes)[1]
        got = trade.prose_rise.value, trade.accuracy["unseen"].value
        assert got == pytest.approx(wanted, abs=2e-3)
    assert control.grafted.accuracy["unseen"] == graft.grafted.copy_accuracy


@pytest.mark.parametrize(("limit", "wanted"), [(-1, 0.5), (0.1, 0.7), (0.2, 0.9), (5, 0.9)])
def test_the_control_is_read_at_its_best_within_the_cost(limit, wanted):
    accuracies, costs = np.array([[0.2], [0.5], [0.9], [0.6]]), np.array([0.1, 0, 0.2, 1])
    assert best_within(accuracies, costs, limit) == pytest.approx([wanted])


def test_a_graft_that_only_restores_the_circuit_is_not_called_better(grafted):
    assert all(lead.low <= 0 for lead in grafted.control.lead.values())
    assert "better on" not in " ".join(str(grafted).split())


def test_only_the_members_queries_and_keys_change(grafted):
    differences = changed(grafted.model.id, grafted.out)
    assert {name.split(".", 3)[3] for name in differences} == {
        "attn.c_attn.weight",
        "attn.c_attn.bias",
    }
    columns = differences["transformer.h.1.attn.c_attn.weight"].any(0).view(3, 2, -1).any(-1)
    assert columns.tolist() == [[True, False], [True, False], [False, False]]


def test_the_chosen_setting_is_the_best_within_the_limit(grafted):
    within = [
        t.standing for t in grafted.curve if t.standing.prose_loss.value <= grafted.prose_limit
    ]
    chosen = grafted.curve[grafted.chosen].standing
    assert chosen in within
    assert chosen.copy_accuracy.value == max(standing.copy_accuracy.value for standing in within)


@pytest.mark.parametrize("kv_heads", [2, 1])
def test_with_no_biases_and_with_a_shared_key(planted, tmp_path, kv_heads):
    source = planted(positions="rotary", heads=2, kv_heads=kv_heads, **SMALL).out
    model = AutoModelForCausalLM.from_pretrained(source)
    before = headsmith.scan(model)
    graft = headsmith.graft(model, tmp_path)
    assert headsmith.scan(model) == before
    assert graft.wiped.copy_accuracy.value < 0.1
    assert min(graft.grafted.copy_accuracy.value, graft.shift["0.0"]) > 0.95
    touched = {name.split(".")[-2] for name in changed(source, tmp_path)}
    assert touched == ({"q_proj"} if kv_heads == 1 else {"q_proj", "k_proj"})
    assert graft.kept_keys == ({"0.0": ["0.1"], "1.0": ["1.1"]} if kv_heads == 1 else {})
    assert ("share the keys" in str(graft)) == (kv_heads == 1)


@pytest.mark.parametrize(
    "variant", [v for v in VARIANTS if v.startswith(("gpt2", "gpt_neox", "falcon", "phi3", "opt"))]
)
def test_a_query_is_written_where_its_family_keeps_it(variant):
    source = headsmith.load(tiny(variant))
    editor = HeadEditor(source._model, [Head(1, 4)])
    new = Affine(torch.randn(48, 8), torch.zeros(8))
    editor.write_pattern(Head(1, 4), new, new)
    after = headsmith.load(editor.model.network)
    assert after.weights("1.4").W_Q * after.weights("1.4").scale == pytest.approx(
        new.W.numpy(), abs=1e-5
    )
    for head, matrix in (("1.3", "W_Q"), ("1.5", "W_Q"), ("1.3", "W_K"), ("1.4", "W_V")):
        assert (getattr(after.weights(head), matrix) == getattr(source.weights(head), matrix)).all()


@pytest.mark.parametrize("variant", VARIANTS)
def test_written_text_follows_the_models_own_distribution(variant):
    model = headsmith.load(tiny(variant))._model
    with model.at_work():
        written = torch.tensor(sample(model, 60, 23, np.random.default_rng(0))[0])
    tokens = torch.nn.functional.pad(written[:, :-1], (1, 0), value=model.vocabulary.start)
    logits = tiny(variant)(tokens).logits
    logits[..., list(model.vocabulary.reserved)] = -torch.inf
    next_token = torch.distributions.Categorical(logits=logits)
    surprise = next_token.log_prob(written) + next_token.entropy()  # zero on average
    assert abs(surprise.mean()) < 4 * surprise.std() / surprise.numel() ** 0.5


def test_tuning_measures_what_a_whole_run_gives():
    plain = tiny("gpt_neox")
    model = headsmith.load(plain)._model
    editor, recipe = HeadEditor(model, [Head(2, 4)]), Settings().fitted(model.vocabulary, 64)
    prose = [np.arange(3, 40), np.arange(50, 55)]
    evaluation = Evaluation(recipe.draw(), recipe.pool.ids, prose, {})
    quick, before = (
        evaluation.resuming_at(editor.model, 1),
        evaluation.scores(editor.model).standing,
    )
    rows = [torch.tensor(window)[None] for window in prose]
    nats = [plain(row, labels=row).loss.item() * (row.numel() - 1) for row in rows]
    assert before.prose_loss.value == pytest.approx(sum(nats) / 40, abs=1e-5)
    editor.wipe(Head(2, 4))
    after = [way.scores(editor.model).standing.prose_loss.value for way in (evaluation, quick)]
    assert after[1] == pytest.approx(after[0], abs=1e-6) != before.prose_loss.value


def test_tuning_is_unmoved_when_free_memory_changes(monkeypatch):
    model = headsmith.load(tiny("gpt_neox"))._model
    recipe = Settings().fitted(model.vocabulary, 64)
    quick = Evaluation(recipe.draw(), recipe.pool.ids, [np.arange(3, 40)], {}).resuming_at(model, 1)
    before = quick.scores(model).standing
    monkeypatch.setattr(model, "batch_size", lambda _: 3)
    assert quick.scores(model).standing == before


def test_what_cannot_be_grafted_is_refused_and_nothing_is_written(command, toy, planted, tmp_path):
    out = tmp_path / "out"
    assert "no induction circuit" in command.refuses(
        "graft", planted(route="other").out, "--out", out
    )
    assert "never changed" in command.refuses("graft", toy, "--out", toy, "--force")
    assert "shift, match, both" in command.refuses("graft", toy, "--out", out, "--part", "all")
    assert "not an induction head" in command.refuses("graft", toy, "--out", out, "--heads", "1.1")
    (tmp_path / "short.txt").write_text("kiwi owl kiwi")
    assert "too short" in command.refuses(
        "graft", toy, "--out", out, "--prose", tmp_path / "short.txt"
    )
    assert not out.exists()
    with pytest.raises(headsmith.HeadsmithError, match="QK-norm"):
        HeadEditor(headsmith.load(tiny("qwen3"))._model, [Head(1, 0)]).wipe(Head(1, 0))


@pytest.mark.hub
def test_pythias_shift_can_be_replaced(pythia, pythia_finding, tmp_path):
    graft = headsmith.graft(pythia, tmp_path, part="shift", circuit=pythia_finding)
    assert graft.wiped.copy_accuracy.value < 0.05
    assert graft.grafted.copy_accuracy.value > graft.original.copy_accuracy.value - 0.02
    assert graft.grafted.prose_loss.value < graft.original.prose_loss.value + 0.03
    assert graft.notes == []
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == "float32"
    assert graft.control.lead.keys() == {"unseen", "usual", "rare", "one_token"}
    stored = load_file(tmp_path / "model.safetensors")
    wide = [name for name, W in stored.items() if W.ndim == 2 and W.dtype == torch.float32]
    assert wide == ["gpt_neox.layers.2.attention.query_key_value.weight"]
    assert headsmith.load(tmp_path)._model.description.fingerprint == graft.fingerprint
    assert headsmith.scan(tmp_path).heads["2.1"].previous_token > 0.99
