"""Layouts that are worked out from the model: `make families` tries every type, and this a part."""

import pytest
import torch
from every_family import Plain, outcome
from hypothesis import given
from hypothesis import strategies as st
from shrinking import shrunk
from tiny import tiny
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import headsmith
from headsmith import HeadsmithError
from headsmith.analysis.direct import Readout
from headsmith.analysis.experiment import run_experiment
from headsmith.analysis.wiring import Readers
from headsmith.errors import MachineFault
from headsmith.heads import Head
from headsmith.models import layout
from headsmith.models.checks import prove_weights
from headsmith.models.intervention import Intervention
from headsmith.models.norms import fit_norm, sample_rows
from headsmith.probes.repeats import Settings

WHOLE = (
    "codegen cohere deepseek_v3 falcon_h1 gemma4_text glm4 gpt_bigcode lfm2 llama4_text mpt olmoe "
    "qwen2_moe qwen3_5_text"
)
SPREAD = {
    "positions": "rotary",
    "previous": "0.1",
    "induction": "2.0,2.3",
    "layers": 3,
    "vocab": 32,
}


@pytest.mark.parametrize("model_type", WHOLE.split())
def test_patterns_removals_and_a_key_edge_equal_plain_transformers(model_type):
    assert outcome(model_type) == ("whole", "")


@pytest.mark.parametrize(
    ("model_type", "changes", "how", "why"),
    [
        ("gemma3n_text", {}, "in part", "more than one residual stream"),
        (
            "gemma4_text",
            {"num_kv_shared_layers": 1, "layer_types": ["full_attention"] * 4},
            "in part",
            "more than one",
        ),
        ("doge", {}, "in part", "pattern cannot be rebuilt"),
        ("bitnet", {}, "refused", "heads mix"),
        ("rwkv", {}, "refused", "none of its layers"),
    ],
)
def test_what_cannot_be_proved_is_left_out_and_named(model_type, changes, how, why):
    found = outcome(model_type, **changes)
    assert found[0] == how
    assert why in found[1]


def test_a_wrong_reading_is_caught_by_the_proof(monkeypatch):
    monkeypatch.setattr(layout, "_rotary", lambda *_: None)
    assert "pattern cannot be rebuilt" in headsmith.find(tiny("gpt_neox")).unread_weights


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(RuntimeError("std::bad_alloc"), "memory ran out"), (MachineFault("Too narrow."), "narrow")],
)
def test_a_fault_of_the_machine_is_not_blamed_on_the_layout(monkeypatch, fault, cause):
    def fail(*_):
        raise fault

    monkeypatch.setattr(layout, "_rotary", fail)
    with pytest.raises(MachineFault, match=cause):
        headsmith.find(tiny("gpt_neox"))


def test_the_proof_sees_what_happens_only_far_into_a_sequence():
    """Queries grow from position 150 on, which no layout describes."""
    model = headsmith.load(shrunk("llama4_text", floor_scale=150, attn_scale=3.0))
    assert headsmith.find(model, sequences=4).unread_weights is None
    assert "cannot be rebuilt" in headsmith.find(model, sequences=4, length=90).unread_weights
    assert headsmith.find(model, sequences=4).unread_weights is None


def test_a_mixers_edge_equals_plain_transformers():
    model = shrunk("falcon_h1", "eager")
    found = headsmith.find(model, previous="0.1", induction="3.2", sequences=4, length=11)
    wanted = Plain(model, range(4), 4).key_edge(found, "mixer.1", "3.2")
    assert found.paths["3.2"]["key"]["mixer.1"] == pytest.approx(wanted, rel=5e-3)


@pytest.mark.parametrize("model_type", ["qwen3_5_text", "gemma4_text", "deepseek_v3"])
def test_what_is_worked_out_from_values_keeps_gates_and_norms(model_type):
    model = headsmith.load(shrunk(model_type))._model
    with model.at_work():
        assert prove_weights(model)
        experiment = run_experiment(model, Settings().fitted(model.vocabulary, 64).draw())
        probes, paths = next(experiment.paths())
        rows, mean, z = probes.queries("induction"), experiment.means.z[3], paths.recording.z[3]
        readers = Readers(paths, 3, [2], rows, probes.keys("induction")[:, rows])
        readers.add_values(readout := Readout(paths, probes.targets, probes.scored), mean)
        wanted = readout.effects(3, mean).sum(1)[:, [2]]  # from the model's own z
        torch.testing.assert_close(readers.intact["value"], wanted, atol=1e-4, rtol=1e-3)
        ideal = Intervention(hand_built=frozenset({(Head(3, 2), "induction")}))
        edited = ideal.pattern_edits(paths, probes.task().key_of)[3](z, paths.recording.stream[3])
        torch.testing.assert_close(edited[:, 0], z[:, 0], atol=1e-5, rtol=1e-4)  # it has one key


def half_open_gates(attention, changed):
    """Constant gates of 1/2 and a doubled output do what open ones do."""
    attention.q_proj.weight.unflatten(0, (4, 2, -1))[:, 1] = 0
    attention.q_proj.bias.view(4, 2, -1)[:, 1] = 0 if changed else 30
    attention.o_proj.weight.mul_(2 if changed else 1)


def louder_latent(attention, changed):
    """The norm that follows undoes it."""
    attention.kv_a_proj_with_mqa.weight[:24].mul_(3 if changed else 1)


@pytest.mark.parametrize(
    ("model_type", "options", "rebuild"),
    [
        ("qwen3_5_text", {"attention_bias": True}, half_open_gates),
        ("deepseek_v3", {}, louder_latent),
    ],
)
def test_two_ways_to_store_one_function_have_one_likeness(model_type, options, rebuild):
    found = []
    for changed in (False, True):
        model = shrunk(model_type, **options)
        for layer in (1, 3):
            rebuild(model.model.layers[layer].self_attn, changed)
        found.append(headsmith.find(model, previous="1.1", induction="3.2", sequences=4).matrices)
    for part, name in (("match", "1.1>3.2"), ("copy", "3.2")):
        first, second = (getattr(matrices, part)[name].values for matrices in found)
        assert second == pytest.approx(first, abs=1e-3 * float(abs(first).max()))


def test_gains_that_are_zero_or_nearly_so_hide_nothing():
    model = tiny("qwen3", "eager")
    for layer in model.model.layers:
        layer.self_attn.q_norm.weight[[0, 3]] = torch.tensor([0, 1e-6])
        layer.self_attn.k_norm.weight[6] = 0
    found = headsmith.find(model, previous="0.1", induction="2.3", sequences=4, length=11)
    wanted = Plain(model, range(3), 6).key_edge(found, "0.1", "2.3")
    assert found.paths["2.3"]["key"]["0.1"] == pytest.approx(wanted, rel=2e-3)


@given(
    kind=st.sampled_from([torch.nn.LayerNorm, torch.nn.RMSNorm]),
    width=st.integers(8, 70),
    eps=st.sampled_from([1e-5, 1e-6, 3e-4]),
)
def test_a_norm_is_read_off_its_behaviour(kind, width, eps):
    torch.manual_seed(width)
    module, rows = kind(width, eps).requires_grad_(False), sample_rows(width, 0)
    for weight in module.parameters():
        weight.normal_()
    norm = fit_norm(rows, module(rows), "it")
    assert (norm.centred, norm.eps) == (kind is torch.nn.LayerNorm, eps)
    torch.testing.assert_close(norm.gain.float(), module.weight)


def moved(source, family, **options):
    """The planted Llama's weights, in a family that keeps them in its own way."""
    llama = AutoModelForCausalLM.from_pretrained(source)
    names = "vocab_size hidden_size num_hidden_layers num_attention_heads num_key_value_heads "
    names += "head_dim max_position_embeddings rope_parameters bos_token_id"
    sizes = {name: getattr(llama.config, name) for name in names.split()}
    sizes |= {"intermediate_size": 4, "tie_word_embeddings": False, "eos_token_id": None}
    sizes["attention_multiplier"] = llama.config.head_dim**-0.5
    config = AutoConfig.for_model(family, **sizes, pad_token_id=None, **options)
    model, weights = (
        AutoModelForCausalLM.from_config(config).requires_grad_(False),
        llama.state_dict(),
    )
    halves = torch.arange(config.head_dim).view(2, -1).T.flatten()
    for name, weight in model.named_parameters():
        known = weights.get(name) if ".mlp." not in name else None
        weight.copy_(0 if known is None else known)
        if family == "ernie4_5" and name.endswith(("q_proj.weight", "k_proj.weight")):
            heads = weight.unflatten(0, (-1, config.head_dim))  # their planes are neighbours
            heads.copy_(heads[:, halves])
    return model


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("granitemoe", {"num_local_experts": 2, "logits_scaling": 0.5}),
        ("ernie4_5", {"rms_norm_eps": 1e-6}),
        ("seed_oss", {}),
    ],
)
def test_the_planted_circuit_is_found_in_other_families(planted, family, options):
    built = planted(decoys="silent", **SPREAD)
    tokenizer = AutoTokenizer.from_pretrained(built.out)
    found = headsmith.find(moved(built.out, family, **options), tokenizer=tokenizer)
    assert found.circuit.verdict == "present"
    assert found.circuit.previous_token_heads == ["0.1"]
    assert sorted(found.circuit.induction_heads) == ["2.0", "2.3"]
    keys = {(e.source, e.target) for e in found.circuit.edges if e.input == "key" and e.from_head}
    assert keys == {("0.1", "2.0"), ("0.1", "2.3")}
    assert min(found.likeness.shift["0.1"], *found.likeness.match.values()) > 0.95


@pytest.fixture(scope="module")
def convolving():
    """lfm2 by hand: a convolution writes "before me", and one head in layer 1 matches on it."""
    size, width = 24, 128
    config = AutoConfig.for_model(
        "lfm2",
        vocab_size=size,
        hidden_size=width,
        intermediate_size=4,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        layer_types=["conv", "full_attention"],
        rope_parameters={"rope_type": "default", "rope_theta": 1e30},
        tie_word_embeddings=False,
        bos_token_id=0,
        eos_token_id=None,
        pad_token_id=None,
    )
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for weight in model.parameters():
        weight.fill_(weight.ndim == 1)
    what, before, answer, one = *(torch.arange(size) + n * size for n in range(3)), width - 1
    model.model.embed_tokens.weight[what, what] = model.model.embed_tokens.weight[:, one] = 1
    conv, attention = model.model.layers[0].conv, model.model.layers[1].self_attn
    conv.in_proj.weight[: 2 * width, one] = 1 / 8  # both gates are open
    conv.in_proj.weight[2 * width + what, what] = 1 / 8
    conv.conv.weight[:, 0, -2] = 1
    conv.out_proj.weight[before, what] = 1
    still = what + 8  # dimensions that hardly turn
    attention.q_proj.weight[still, what] = attention.k_proj.weight[still, before] = 1
    attention.q_layernorm.weight.fill_(2)
    attention.v_proj.weight[what, what] = attention.out_proj.weight[answer, what] = 1
    model.lm_head.weight[what, answer] = 1
    return model


def test_a_convolution_can_do_the_previous_token_heads_work(convolving):
    found = headsmith.find(convolving)
    circuit = found.circuit
    assert (circuit.verdict, circuit.induction_heads) == ("present", ["1.0"])
    assert (circuit.previous_token_heads, circuit.mixers) == ([], ["mixer.0"])
    assert "A convolution or recurrence takes the previous-token head's place" in circuit.reason
    assert found.paths["1.0"]["key"]["mixer.0"] > 0.9 > 0.1 > found.paths["1.0"]["key"]["embed"]
    assert list(found.heads) == ["1.0", "1.1"]
    assert "mixer.0" in found.to_html()
    assert set(headsmith.ablate(convolving, each=True).effects) == {"1.0", "1.1"}
    traced = headsmith.trace([5, 6, 7, 5], model=convolving)
    assert traced.heads["1.0"].key == 2
    with pytest.raises(HeadsmithError, match="that layer does not attend"):
        headsmith.ablate(convolving, "0.0")


def test_a_hook_that_changes_a_head_is_named_and_the_circuit_still_found(planted, tmp_path):
    source = planted(decoys="silent", **SPREAD).out
    model = AutoModelForCausalLM.from_pretrained(source)

    def silence_first_head(_, args):
        z = args[0].clone()
        z[..., : model.config.head_dim] = 0
        return z

    model.model.layers[2].self_attn.o_proj.register_forward_pre_hook(silence_first_head)
    found = headsmith.find(model, save=tmp_path / "found.json")
    circuit = found.circuit
    assert (circuit.verdict, circuit.induction_heads) == ("present", ["2.3"])
    assert circuit.previous_token_heads == ["0.1"]
    assert (found.likeness, circuit.edges) == (None, [])
    said = " ".join(str(found).split())
    assert "A hook of yours, on model.layers.2.self_attn.o_proj" in said
    assert "Llama" not in said
    assert headsmith.read(tmp_path / "found.json").to_html() == found.to_html()
    assert headsmith.ablate(model, circuit=found).effects["2.3"] > 1
    traced = headsmith.trace("kiwi owl kiwi", model=model, heads="2.3")
    assert traced.heads["2.3"].adds_to_prediction is None
    for use in (
        lambda: headsmith.load(model).weights("2.3"),
        lambda: headsmith.graft(model, tmp_path / "out"),
    ):
        with pytest.raises(HeadsmithError, match="needs the heads' weights"):
            use()
