"""The edited model: in Python, and as a checkpoint."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from tiny import VARIANTS, tiny
from transformers import AutoModelForCausalLM

import headsmith
from headsmith import HeadsmithError

PROBES = {"sequences": 4, "length": 9}
every_decoder = pytest.mark.parametrize("variant", VARIANTS)
NO_BIAS = {"gptj", "mistral", "mixtral", "phi3", "qwen2", "stablelm"}


@every_decoder
def test_the_edited_model_is_what_ablate_measures(variant):
    model = headsmith.load(tiny(variant))
    ablation = headsmith.ablate(model, "0.1,2.3,2.4", scale=0.4, **PROBES)
    factors = dict.fromkeys(["0.1", "2.3", "2.4"], 0.4)
    with model.edited(scale=factors, means=model.means(**PROBES)) as network:
        loss = reference.copying(network, ablation.probes)[0]
    assert loss - ablation.copying.loss.value == pytest.approx(*ablation.effects.values(), abs=2e-5)


@every_decoder
@pytest.mark.parametrize("method", ["mean", "zero"])
def test_the_saved_checkpoint_is_too(variant, method, tmp_path):
    def save():
        return headsmith.ablate(tiny(variant), "1.2,2.3", method=method, out=tmp_path, **PROBES)

    if method == "mean" and (variant in NO_BIAS or variant == "stablelm/parallel"):
        with pytest.raises(HeadsmithError, match="--method zero"):
            save()
        assert list(tmp_path.iterdir()) == []
        return
    ablation = save()
    saved, report = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    loss = reference.copying(saved, ablation.probes)[0]
    assert loss - ablation.copying.loss.value == pytest.approx(*ablation.effects.values(), abs=1e-4)


@pytest.mark.parametrize("variant", ["gpt2", "llama", "gpt_neox", "mistral"])
def test_generate_works_with_its_cache_on_a_padded_batch(variant):
    plain = tiny(variant, "eager")
    model, rows = headsmith.load(plain), [[1, 7, 9, 11, 13], [1, 20]]
    before, means = headsmith.scan(model), model.means()
    batch = torch.tensor([[0] * (5 - len(row)) + row for row in rows])
    with model.edited("0.1", scale={"1.2": 3}) as network:
        options = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": None}
        written = network.generate(batch, attention_mask=batch > 0, use_cache=True, **options)
        for weight in network.parameters():
            weight.zero_()  # it is the caller's to change
    with ExitStack() as hooks:
        for head, factor in (("0.1", 0), ("1.2", 3)):
            mean = torch.tensor(np.tile(means[head], 6))
            hooks.enter_context(reference.replacing(plain, head, mean, factor))
        for row, got in zip(rows, written, strict=True):
            for _ in range(6):
                row.append(plain(torch.tensor([row])).logits[0, -1].argmax().item())
            assert got[-6:].tolist() == row[-6:]
    assert headsmith.scan(model) == before


def test_the_means_are_plain_transformers_over_probes_text_or_prompts():
    plain, ids = tiny("llama"), [5, 6, 7, 5]
    model = headsmith.load(plain)
    for means, tokens in (
        (model.means(), headsmith.scan(model).probes.tokens),
        (model.means(text=ids), [[1, *ids]]),
        (model.means(prompts=[{"prompt": ids, "answer": [8, 9]}]), [[1, *ids]]),
    ):
        wanted = reference.means(plain, tokens)[1][reference.columns(plain, "1.4")]
        assert means["1.4"] == pytest.approx(wanted.numpy(), abs=1e-5)


def test_a_checkpoint_holds_the_means_of_the_text_that_it_was_measured_on(toy, tmp_path):
    text = "kiwi owl fox kiwi owl fox pear"
    ablation = headsmith.ablate(toy, "1.0", text=text, out=tmp_path)
    scan, study = headsmith.scan(tmp_path, text=text), ablation.text
    wanted = study.loss.overall.value + study.effects["1.0"].rise.overall.value
    assert scan.text.loss.overall.value == pytest.approx(wanted, abs=1e-3)
    assert (ablation.saved.fingerprint, ablation.saved.means_over) == (
        scan.model.fingerprint,
        "text",
    )


def test_a_saved_circuit_serves_its_own_model_and_a_fine_tune(
    command, toy, toy_finding, planted, tmp_path
):
    saved = toy_finding.save(tmp_path / "find.json")
    own = command.json("ablate", toy, "--circuit", saved)
    assert (list(own["effects"]), own["circuit"]["fine_tune"]) == (["1.0"], False)
    assert set(command.json("ablate", toy, "--circuit", saved, "--each")["effects"]) == {
        "0.0",
        "1.0",
    }
    tuned = command.prints("ablate", planted(noise=0.5).out, "--circuit", saved)
    assert "taken to be a fine-tune" in tuned
    assert "lost that pattern" not in tuned
    assert "lost that pattern" in command.prints(
        "ablate", planted(induction="1.2").out, "--circuit", saved
    )
    assert "cannot be a fine-tune" in command.refuses(
        "ablate", planted(positions="rotary").out, "--circuit", saved
    )


def test_mistakes_are_named(command, toy, tmp_path):
    source = shutil.copytree(toy, tmp_path / "source")
    for arguments, cause in (
        (["--each", "--out", tmp_path / "x"], "--each makes many"),
        (["1.0", "--method", "resample", "--out", tmp_path / "x"], "no other probes"),
        (["1.0", "--out", source, "--force"], "never changed"),
        (["1.0", "--circuit", "found.json"], "named too"),
        (["1.0", "--scale", "nan"], "--scale is nan"),
    ):
        assert cause in command.refuses("ablate", source, *arguments)
    for options, cause in (
        ({"remove": "1.0", "scale": {"1.0": 2}}, "both removed and scaled"),
        ({"scale": 2}, "factors by head"),
        ({"remove": "1.0", "means": {"1.0": [0.0]}}, "no vector of"),
    ):
        with pytest.raises(HeadsmithError, match=cause), headsmith.load(toy).edited(**options):
            pass


@pytest.mark.hub
def test_the_manual_generates_what_it_shows(capsys):
    page = (Path(__file__).parents[1] / "docs" / "editing.md").read_text("utf-8")
    (code, shown), *_ = re.findall(r"```python\n(.*?)```\s*```text\n(.*?)```", page, re.S)
    exec(code, {})
    assert capsys.readouterr().out == shown
