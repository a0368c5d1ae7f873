"""What is measured is the model that was given, whatever form it came in."""

import json
import shutil

import numpy as np
import pytest
import torch
from accelerate import dispatch_model
from tiny import tiny
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

import headsmith
from headsmith import HeadsmithError
from headsmith.models import copies

NO_TOKENIZER = shutil.ignore_patterns("tokenizer*")


def test_a_checkpoint_finds_the_tokenizer_of_its_run(toy, tmp_path):
    run = shutil.copytree(toy, tmp_path / "run", ignore=shutil.ignore_patterns("model*", "config*"))
    for name, found in (("checkpoint-500", True), ("unrelated", False)):
        folder = shutil.copytree(toy, run / name, ignore=NO_TOKENIZER)
        for model in (folder, AutoModelForCausalLM.from_pretrained(folder)):
            assert headsmith.scan(model).model.has_tokenizer is found


def test_a_model_with_no_tokenizer_says_so_first(toy, toy_finding, tmp_path):
    scan = headsmith.scan(shutil.copytree(toy, tmp_path / "m", ignore=NO_TOKENIZER))
    assert "no tokenizer" in " ".join(str(scan).splitlines()[:3])
    assert "no tokenizer" in scan.to_html()
    assert "no tokenizer" not in str(toy_finding)


def test_a_tokenizer_can_be_given_by_its_folder(toy, tmp_path):
    bare = shutil.copytree(toy, tmp_path / "bare", ignore=NO_TOKENIZER)
    assert headsmith.load(bare, tokenizer=toy).tokens("kiwi") == ["<s>", "kiwi"]
    for tokenizer, cause in ((bare, "holds no tokenizer"), (3, "Give a folder")):
        with pytest.raises(HeadsmithError, match=cause):
            headsmith.load(bare, tokenizer=tokenizer)


def test_an_adapter_is_never_passed_over(command, trained, tmp_path):
    folder = shutil.copytree(f"{trained.out}/checkpoint-0", tmp_path / "checkpoint-0")
    shutil.copytree(folder, tmp_path / "checkpoint-1")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    assert "both whole weights and an adapter" in command.refuses("scan", folder)
    assert "adapter" in headsmith.timeline(tmp_path, scores_only=True).checkpoints[0].note


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_edit_after_load_changes_figures_and_fingerprint_together(dtype):
    model = tiny("llama").to(dtype)
    loaded, attention = headsmith.load(model), model.model.layers[0].self_attn
    seen = [headsmith.scan(loaded)]
    for edit in (
        lambda: attention.v_proj.weight.data.mul_(2),
        lambda: attention.o_proj.weight.data.neg_(),
        lambda: attention.q_proj.weight.data.copy_(attention.q_proj.weight.flip(0)),
        lambda: setattr(attention.k_proj, "weight", torch.nn.Parameter(-attention.k_proj.weight)),
    ):
        edit()
        seen.append(headsmith.scan(loaded))
        assert seen[-1] == headsmith.scan(model)
    assert len({scan.model.fingerprint for scan in seen}) == 5


def test_a_weights_file_written_over_after_load_is_refused(toy, tmp_path):
    weights = shutil.copytree(toy, tmp_path / "m") / "model.safetensors"
    loaded = headsmith.load(weights.parent)
    with weights.open("r+b") as file:
        file.seek(-4000, 2)
        file.write(bytes(4000))
    with pytest.raises(HeadsmithError, match="written over"):
        headsmith.scan(loaded)


def test_a_model_under_accelerates_hooks_is_left_alone(toy):
    model = AutoModelForCausalLM.from_pretrained(toy)
    dispatch_model(model, {"": "cpu"}, force_hooks=True)
    kinds = [type(part) for part in model.modules()]
    for device in (None, "cpu"):
        assert headsmith.scan(model, device=device).heads == headsmith.scan(toy).heads
    assert copies.private_copy(model, "", None, torch.device("cpu")) is not model
    assert [type(part) for part in model.modules()] == kinds
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.fixture(scope="module")
def letters():
    """No token is special, though the config names 1 and 2, as transformers' defaults do."""
    backend = Tokenizer(models.WordLevel({letter: n for n, letter in enumerate("ACGTUVWXYZ")}))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    plain = tiny("llama", "eager", vocab_size=10)
    return plain, headsmith.load(plain, tokenizer=PreTrainedTokenizerFast(tokenizer_object=backend))


def test_with_no_special_token_a_text_is_read_as_it_is(letters):
    plain, model = letters
    assert (model.tokens("ACG"), model.tokens("CG")) == (["A", "C", "G"], ["C", "G"])
    ids = torch.tensor([[0, 1, 2, 0, 1, 3, 0]])
    wanted = plain(ids, labels=ids, output_attentions=True)
    text = headsmith.scan(model, text=["ACGACTA", "T"]).text
    assert (text.counts.tokens, text.counts.matched) == (8, 3)
    assert text.loss.overall.value == pytest.approx(wanted.loss.item(), abs=1e-5)
    pattern = wanted.attentions[1][0, 2].numpy()
    induction = np.mean([pattern[3, 1], pattern[4, 2], pattern[6, [1, 4]].sum()])
    assert text.heads["1.2"].induction == pytest.approx(induction, abs=1e-5)


def test_with_no_special_token_the_toy_is_traced_at_the_same_places(letters):
    trace = headsmith.trace("ACGA", model=letters[1], heads="1.2")
    assert (trace.token_ids, trace.expected) == ([0, 1, 2, 0], "C")
    assert "toy induction 3 A 1 C 1.00" in " ".join(str(trace).split())
