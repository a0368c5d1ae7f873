"""Checkpoints and loaded models as they come."""

import gc
import json
import os
import shutil
import weakref

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import tiny
from tokenizers import processors
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

import headsmith
from headsmith import HeadsmithError
from headsmith.models import devices


@pytest.fixture
def folder(toy, tmp_path):
    return shutil.copytree(toy, tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def same_answer(a, b):
    return (a.heads, a.model.fingerprint) == (b.heads, b.model.fingerprint)


def state_of(model):
    return (
        [
            (n, p.dtype, p.requires_grad, p.data_ptr(), p.sum().item(), p.grad)
            for n, p in model.named_parameters()
        ],
        [(n, b.dtype, b.sum().item()) for n, b in model.named_buffers()],
        [
            (type(m), m.training, sorted(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks))
            for m in model.modules()
        ],
        model.config.to_json_string(),
        model.config._attn_implementation,
        torch.is_grad_enabled(),
        torch.get_rng_state().sum().item(),
    )


@pytest.mark.parametrize("variant", ["gpt2", "gpt_neox", "llama", "falcon/alibi", "bloom/sliced"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_loaded_model_gives_the_right_answer_and_is_left_as_it_was(tmp_path, variant, dtype):
    model = tiny(variant, attention_dropout=0.5).to(dtype).requires_grad_().train()
    model.save_pretrained(tmp_path)
    before = state_of(model)
    assert same_answer(headsmith.scan(model), headsmith.scan(tmp_path))
    headsmith.find(model, previous="0.1", induction="2.3", sequences=4, length=5)
    with pytest.raises(HeadsmithError, match="no head 9"):
        headsmith.ablate(model, "9.9")
    assert state_of(model) == before


def test_the_callers_torch_modes_change_nothing(toy, toy_finding):
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert headsmith.find(toy) == toy_finding


def test_a_multimodal_model_is_analysed_by_its_language_model(tmp_path):
    text = tiny("gemma3_text")
    vision = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "image_size": 8,
        "patch_size": 4,
    }
    config = AutoConfig.for_model(
        "gemma3", text_config=text.config.to_dict(), vision_config=vision, mm_tokens_per_image=4
    )
    whole = AutoModelForCausalLM.from_config(config)
    whole.get_decoder().load_state_dict(text.model.state_dict())
    whole.save_pretrained(tmp_path)
    options = {"previous": "0.1", "induction": "1.3", "length": 6}
    assert headsmith.find(tmp_path, **options).paths == headsmith.find(text, **options).paths


def test_a_loaded_model_finds_its_own_tokenizer(toy):
    model = AutoModelForCausalLM.from_pretrained(toy)
    assert headsmith.load(model).tokens("kiwi pear") == ["<s>", "kiwi", "pear"]


def test_the_users_own_hooks_are_part_of_the_model(toy):
    model = AutoModelForCausalLM.from_pretrained(toy)
    model.transformer.h[1].attn.c_attn.register_forward_hook(lambda *call: 0 * call[2])
    assert headsmith.scan(model).copy_accuracy == 0


def test_sharded_and_bin_checkpoints(toy, folder):
    wanted, weights = headsmith.scan(toy), folder / "model.safetensors"
    state = {name: value.clone() for name, value in load_file(weights).items()}
    weights.unlink()
    torch.save(state, folder / "pytorch_model.bin")
    assert same_answer(headsmith.scan(folder), wanted)
    (folder / "pytorch_model.bin").unlink()
    AutoModelForCausalLM.from_pretrained(toy).save_pretrained(folder, max_shard_size="4MB")
    assert same_answer(headsmith.scan(folder), wanted)
    next(folder.glob("model-00002*")).unlink()
    with pytest.raises(HeadsmithError, match="lacks the weights file model-00002"):
        headsmith.scan(folder)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_code_never_runs(folder, tmp_path):
    (folder / "model.safetensors").unlink()
    torch.save({"x": MakesAFolder(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(HeadsmithError, match="pickled code"):
        headsmith.scan(folder)
    assert not (tmp_path / "ran").exists()


def test_a_models_own_code_never_runs(folder, tmp_path):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(HeadsmithError, match="its own code"):
        headsmith.scan(folder)
    assert not (tmp_path / "ran").exists()


def change_weights(change):
    def apply(folder):
        state = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
        change(state)
        save_file(state, folder / "model.safetensors", {"format": "pt"})

    return apply


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: os.truncate(f / "model.safetensors", 99_999), "truncated"),
        (lambda f: (f / "model.safetensors").unlink(), "has no weights"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "cannot read the config.json"),
        (lambda f: (f / "tokenizer.json").write_text("{}"), "tokenizer"),
        (lambda f: edit_config(f, n_positions=99), "another shape"),
        (lambda f: edit_config(f, n_layer=1), "no place for"),
        (lambda f: edit_config(f, model_type="t5"), "not a decoder-only"),
        (
            lambda f: edit_config(f, model_type="bert", architectures=["BertForMaskedLM"]),
            "an encoder",
        ),
        (lambda f: edit_config(f, quantization_config={"quant_method": "gptq"}), "quantised"),
        (change_weights(lambda s: s.pop("lm_head.weight")), "missing, such as lm_head.weight"),
        (change_weights(lambda s: s["transformer.wte.weight"][40].fill_(torch.nan)), "NaN"),
    ],
)
def test_a_broken_checkpoint_gets_one_message(command, folder, damage, cause):
    damage(folder)
    assert cause in command.refuses("scan", folder)


def test_an_embedding_larger_than_the_tokenizer(toy):
    model = AutoModelForCausalLM.from_pretrained(toy)
    model.resize_token_embeddings(128, mean_resizing=False)
    scan = headsmith.scan(model, sequences=40)
    assert max(map(max, scan.probes.tokens)) == 65
    assert scan.heads["1.0"].induction > 0.99


def test_no_tokenizer_at_all(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()
    model = headsmith.load(folder)
    assert headsmith.find(model).circuit.verdict == "present"
    assert model.pattern([5, 6, 7, 5], "1.0")[-1].argmax() == 2
    with pytest.raises(HeadsmithError, match="no tokenizer"):
        model.pattern("apple", "1.0")
    with pytest.raises(HeadsmithError, match="ids run from 0 to 65"):
        model.pattern([66], "1.0")


@pytest.mark.parametrize("kind", ["adds its own", "adds none", "has none"])
def test_exactly_one_start_token(toy, kind):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(toy), AutoTokenizer.from_pretrained(toy)
    if kind != "adds its own":
        tokenizer.backend_tokenizer.post_processor = processors.Sequence([])
    if kind == "has none":
        tokenizer.bos_token = model.config.bos_token_id = None
    loaded = headsmith.load(model, tokenizer=tokenizer)
    assert loaded.tokens("kiwi pear") == loaded.tokens("<s> kiwi pear") == ["<s>", "kiwi", "pear"]
    assert all(row.count(0) == 1 and row[0] == 0 for row in headsmith.scan(loaded).probes.tokens)


@pytest.mark.parametrize(
    ("library", "advice"), [("transformer_lens", "original_model"), ("nnsight", "that it wraps")]
)
def test_wrappers_are_told_what_to_pass(library, advice):
    with pytest.raises(HeadsmithError, match=advice):
        headsmith.scan(type("Wrapper", (torch.nn.Module,), {"__module__": f"{library}.x"})())


def test_a_model_with_no_unembedding_is_refused(toy):
    with pytest.raises(HeadsmithError, match="AutoModelForCausalLM"):
        headsmith.scan(AutoModel.from_pretrained(toy))


def test_a_lower_dtype_is_allowed_only_if_the_answer_holds(planted):
    options = {"previous": "0.1", "induction": "2.3", "sequences": 4, "length": 5}
    low, full = (headsmith.find(tiny("llama"), dtype=d, **options) for d in ("bfloat16", None))
    assert low.model.dtype == "bfloat16"
    assert low.paths["2.3"]["key"] == pytest.approx(full.paths["2.3"]["key"], abs=0.03)
    fragile = AutoModelForCausalLM.from_pretrained(planted().out)
    fragile.transformer.h[1].attn.c_attn.bias.data[512:1024] += (
        2000  # adds the same to every key's score
    )
    with pytest.raises(HeadsmithError, match="another answer than in float32"):
        headsmith.scan(fragile, dtype="bfloat16")


def test_a_model_too_large_is_refused_before_it_is_read(folder):
    edit_config(folder, n_embd=65536, n_layer=40)
    with pytest.raises(HeadsmithError, match=r"needs \d+\.\d GB"):
        headsmith.scan(folder)


def test_a_model_too_large_for_one_card_is_spread(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "free_memory", lambda _: 1000)
    assert devices.placement("m", 800, torch.device("cuda")) == {}
    assert devices.placement("m", 1500, torch.device("cuda"))["max_memory"] == {0: 850, 1: 850}
    for needed, device in ((1500, "cuda:0"), (1800, "cuda")):
        with pytest.raises(HeadsmithError, match="GB free"):
            devices.placement("m", needed, torch.device(device))


def test_a_loaded_model_is_refused_only_if_it_needs_a_copy_that_would_not_fit(monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda _: 1000)
    assert headsmith.load(tiny("gpt2").half()).layers == 3
    with pytest.raises(HeadsmithError, match="GB free on cpu"):
        headsmith.load(tiny("gpt2").half(), dtype="bfloat16")


def test_batches_shrink_to_the_memory_that_is_free(toy, monkeypatch):
    model = headsmith.load(toy)._model
    roomy = model.batch_size(56)
    monkeypatch.setattr(devices, "free_memory", lambda _: 30_000_000)
    assert 1 <= model.batch_size(56) < roomy


def test_nothing_of_a_model_outlives_its_result(toy):
    gc.disable()
    try:
        model = headsmith.load(toy)
        weight = weakref.ref(model._model.network.lm_head.weight)
        found = headsmith.find(model)
        del model
        assert weight() is None
    finally:
        gc.enable()
    assert found.circuit.verdict == "present"


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_answer(planted):
    folder = planted(positions="rotary", kv_heads=2, noise=0.5).out
    cpu, gpu = headsmith.find(folder, device="cpu"), headsmith.find(folder)
    assert gpu.model.device != "cpu"
    assert gpu.model.fingerprint == cpu.model.fingerprint
    assert gpu.paths["1.0"]["key"] == pytest.approx(cpu.paths["1.0"]["key"], abs=1e-3)
    assert gpu.likeness.shift == pytest.approx(cpu.likeness.shift, abs=1e-3)
