"""Adapters, compiled, pruned, multimodal and quantised models, against their plain equals."""

import copy
import json

import pytest
import reference
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file
from stand_in_hub import StandInHub
from tiny import tiny
from torch.nn.utils import prune
from transformers import AutoModelForCausalLM, LlavaConfig, LlavaForConditionalGeneration

import headsmith
from headsmith import HeadsmithError

NAMED = {"previous": "0.1", "induction": "2.3", "sequences": 4, "length": 11}


def agrees(source, plain, tolerance=1e-4):
    """The loss is that of the user's own object, and the weights can be read."""
    found = headsmith.find(source, **NAMED)
    with torch.no_grad():
        wanted = reference.copying(plain, found.probes)[0]
    assert found.copying.loss.value == pytest.approx(wanted, abs=tolerance)
    assert found.unread_weights is None
    return found


@pytest.fixture
def adapted(tmp_path):
    """A PEFT model, whose base is stored in half precision and whose adapter is saved too."""
    tiny("llama", tie_word_embeddings=True).half().save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base", dtype=torch.float32)
    targets = ["q_proj", "o_proj", "up_proj"]
    config = LoraConfig(target_modules=targets, modules_to_save=["norm"], init_lora_weights=False)
    model = get_peft_model(base, config).eval()
    model.save_pretrained(tmp_path / "adapter")
    return model


def test_an_adapter_is_merged_and_recorded_with_its_base(adapted, tmp_path):
    before = copy.deepcopy(adapted.state_dict())
    built_in = AutoModelForCausalLM.from_pretrained(tmp_path / "adapter", dtype=torch.float32)
    found = [agrees(source, adapted) for source in (adapted, tmp_path / "adapter", built_in)]
    assert len({one.model.fingerprint for one in found}) == 1
    for one in found:
        assert (one.model.adapter.kind, one.model.adapter.base) == ("LORA", str(tmp_path / "base"))
    assert "a LORA adapter on" in " ".join(str(found[1]).split())
    assert all(torch.equal(x, before[name]) for name, x in adapted.state_dict().items())
    loaded, base = headsmith.load(adapted), headsmith.scan(tmp_path / "base").model
    assert base.fingerprint != found[0].model.fingerprint
    with adapted.disable_adapter():
        off = headsmith.scan(loaded).model
    assert (off.fingerprint, off.adapter) == (base.fingerprint, None)
    with pytest.raises(HeadsmithError, match="never changed"):
        headsmith.ablate(tmp_path / "adapter", "1.0", out=tmp_path / "base", force=True)


def test_an_adapter_on_the_hub_and_a_run_of_adapters(adapted, tmp_path):
    hub = StandInHub({"main": tmp_path / "adapter"}, tmp_path / "home")
    code = "import headsmith; m = headsmith.scan('lab/model').model; print(m.commit, m.fingerprint)"
    try:
        said = hub.python(code).stdout.split()
    finally:
        hub.close()
    assert said == [hub.commit("main"), headsmith.scan(adapted).model.fingerprint]
    for step in (1, 2):
        adapted.base_model.model.model.layers[0].self_attn.q_proj.lora_A.default.weight.data *= 2
        adapted.save_pretrained(tmp_path / "run" / f"checkpoint-{step}")
    points = headsmith.timeline(tmp_path / "run", scores_only=True).checkpoints
    assert [point.status for point in points] == ["ok", "ok"]
    assert points[0].fingerprint != points[1].fingerprint


def test_an_adapter_that_is_not_whole_is_refused(adapted, tmp_path):
    file = tmp_path / "adapter" / "adapter_model.safetensors"
    weights = {name: x.clone() for name, x in load_file(file).items()}
    del weights[next(name for name in weights if "lora_B" in name)]
    save_file(weights, file)
    with pytest.raises(HeadsmithError, match="missing or have no place"):
        headsmith.scan(tmp_path / "adapter")
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(HeadsmithError, match="its base cannot be loaded"):
        headsmith.scan(tmp_path / "adapter")
    tuned = get_peft_model(
        tiny("llama"), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    with pytest.raises(HeadsmithError, match="cannot be merged"):
        headsmith.scan(tuned)


@pytest.mark.parametrize("how", ["whole", "in place", "forward", "one layer", "saved"])
def test_a_compiled_model(how, tmp_path):
    source = model = tiny("llama")
    wanted = headsmith.scan(model).model.fingerprint
    if how == "in place":
        model.compile()
    elif how == "forward":
        model.forward = torch.compile(model.forward)
    elif how == "one layer":
        model.model.layers[1] = torch.compile(model.model.layers[1])
    else:
        source = torch.compile(model)
    if how == "saved":
        model.config.save_pretrained(tmp_path)
        save_file(source.state_dict(), tmp_path / "model.safetensors")
        source = tmp_path
    assert agrees(source, tiny("llama")).model.fingerprint == wanted
    headsmith.ablate(source, "1.0", method="zero", out=tmp_path / "out")
    assert "lm_head.weight" in load_file(tmp_path / "out" / "model.safetensors")


def test_a_pruned_model_is_left_as_it_was():
    model = tiny("gpt2").requires_grad_()
    layer = model.transformer.h[2].attn.c_attn
    before = layer.weight.clone()
    prune.l1_unstructured(layer, "weight", 0.5)
    agrees(model, model)
    assert torch.equal(layer.weight_orig, before)
    assert (headsmith.load(model).weights("2.0").W_Q == 0).mean() > 0.3


def test_the_text_decoder_of_a_multimodal_folder(tmp_path):
    text = tiny("llama")
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 5}
    vision = {
        "model_type": "clip_vision_model",
        "num_attention_heads": 2,
        "image_size": 32,
        **sizes,
    }
    config = LlavaConfig(vision_config=vision, text_config=text.config, image_token_index=0)
    model = LlavaForConditionalGeneration(config)
    model.model.language_model, model.lm_head = text.model, text.lm_head
    model.save_pretrained(tmp_path)
    assert agrees(tmp_path, text).paths == headsmith.find(text, **NAMED).paths


def quantised(model, folder, weights, **config):
    model.config.save_pretrained(folder)
    stored = json.loads((folder / "config.json").read_text()) | {"quantization_config": config}
    (folder / "config.json").write_text(json.dumps(stored))
    save_file({name: x.contiguous() for name, x in weights.items()}, folder / "model.safetensors")
    return folder


def test_gpt_oss_in_mxfp4(tmp_path):
    """Two four-bit numbers to a byte, and a power of two for each 32 of them."""
    model = tiny("gpt_oss", hidden_size=64, intermediate_size=32).bfloat16().float()
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values, weights = torch.cat([sizes, -sizes]), {}
    for name, weight in model.named_parameters():
        if not name.endswith(("gate_up_proj", "down_proj")):
            weights[name] = weight.bfloat16()
            continue
        codes = torch.randint(16, weight.mT.unflatten(-1, (-1, 32)).shape)
        powers = torch.randint(-6, -3, codes.shape[:-1])
        weight.mT.copy_((values[codes] * 2.0 ** powers[..., None]).flatten(-2))
        weights[f"{name}_blocks"] = (codes[..., 0::2] + 16 * codes[..., 1::2]).to(torch.uint8)
        weights[f"{name}_scales"] = (powers + 127).to(torch.uint8)
    agrees(quantised(model, tmp_path, weights, quant_method="mxfp4"), model, 2e-3)


def test_a_checkpoint_in_fp8(tmp_path):
    model, weights = tiny("llama", head_dim=8, intermediate_size=32), {}
    for name, weight in model.named_parameters():
        weights[name] = weight
        if name.endswith("proj.weight"):
            weights[name] = (weight * 64).to(torch.float8_e4m3fn)
            weights[f"{name}_scale_inv"] = torch.full([n // 16 for n in weight.shape], 1 / 64)
            weight.copy_(weights[name].float() / 64)
    agrees(
        quantised(model, tmp_path, weights, quant_method="fp8", weight_block_size=[16, 16]), model
    )
