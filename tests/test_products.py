"""Weights stay as they are stored, and every figure is still float32's."""

import json

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from tiny import VARIANTS, tiny

import headsmith
from headsmith.models import products
from headsmith.models.attention import Attention
from headsmith.models.checks import prove_weights
from headsmith.models.products import Stored, stored

NAMED = {"previous": "0.1", "induction": "2.3", "sequences": 4, "length": 5}
has_onednn = torch.backends.mkldnn.is_available()


@pytest.fixture(scope="module", autouse=True)
def tiny_weights_count_as_large():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("_SMALL_WEIGHT", 0), ("_LARGE", 1), ("_WIDENED_AT_ONCE", 1000)):
            patch.setattr(products, name, value)
        patch.setattr(products, "_onednn_is_faster", lambda: has_onednn)
        yield


USES = {
    "linear": lambda x, W, b: F.linear(x, W, b),
    "strided input": lambda x, W, b: F.linear(x.transpose(0, 1), W, b),
    "addmm": lambda x, W, b: torch.addmm(b, x.flatten(0, 1), W.T),
    "matmul": lambda x, W, b: x.transpose(0, 1) @ W.T,
    "some rows": lambda x, W, b: F.linear(x, W[::2]),
    "chosen rows": lambda x, W, b: x @ W[[0, 0]].T,
    "elementwise": lambda x, W, b: x * W.mean(0),
}


@given(
    st.tuples(st.integers(1, 5), st.integers(1, 70), st.integers(1, 200)),
    st.sampled_from([torch.float32, torch.bfloat16, torch.float16]),
    st.sampled_from(list(USES)),
    st.booleans(),
    st.booleans(),
)
def test_a_stored_weight_acts_as_its_exact_value(sizes, dtype, use, transposed, gradient):
    rows, width, out = sizes
    random = torch.Generator().manual_seed(sum(sizes))
    x, W, b = (torch.randn(s, generator=random) for s in ((3, rows, width), (out, width), (out,)))
    W = (W.T.contiguous().T if transposed else W).to(dtype)
    x.requires_grad_(gradient)
    got, wanted = USES[use](x, Stored(W), b), USES[use](x.double(), W.double(), b.double())
    assert (type(got), got.dtype) == (torch.Tensor, torch.float32)
    torch.testing.assert_close(got, wanted.float(), atol=1e-4, rtol=1e-5)
    if gradient:
        pulls = [torch.autograd.grad(y.sin().sum(), x)[0] for y in (got, wanted)]
        torch.testing.assert_close(*pulls, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_half_precision_weights_give_the_figures_of_their_float32_copy(variant, tmp_path):
    tiny(variant).bfloat16().save_pretrained(tmp_path)
    wide = tiny(variant)
    for weight in wide.parameters():
        weight.data = weight.data.bfloat16().float()

    def figures(model):
        found = headsmith.find(model, **NAMED)
        strengths = (m.effective.strength for m in found.likeness.copies.values())
        return [found.copying.loss.value, *found.paths["2.3"]["key"].values(), *strengths]

    narrow = headsmith.load(tmp_path)
    matrices = [w for w in narrow._model.network.parameters() if w.ndim > 1]
    assert {stored(weight).dtype for weight in matrices} == {torch.bfloat16}
    got = figures(narrow)
    with pytest.MonkeyPatch.context() as plain:
        plain.setattr(products, "_SMALL_WEIGHT", 10**9)
        plain.setattr(products, "_onednn_is_faster", lambda: False)
        assert got == pytest.approx(figures(wide), abs=1e-4)


def test_a_loaded_half_model_shares_its_memory_and_so_do_its_heads():
    model = tiny("gpt_neox").half()
    theirs = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    ours = headsmith.load(model)._model
    with ours.at_work():
        assert prove_weights(ours)
        attention = Attention(ours, 1, 2)
    matrices = [w for w in ours.network.parameters() if w.ndim > 1]
    for weight in (*matrices, attention.W_O):
        assert stored(weight).untyped_storage().data_ptr() in theirs


def test_a_config_that_understates_the_precision_rounds_nothing(tmp_path):
    model = tiny("llama")
    model.save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"dtype": "bfloat16"}))
    assert headsmith.scan(tmp_path).model.fingerprint == headsmith.scan(model).model.fingerprint


@pytest.mark.skipif(not has_onednn, reason="needs oneDNN")
@pytest.mark.parametrize("enabled", [True, False])
def test_onednn_takes_forward_and_backward_unless_it_is_switched_off(enabled, monkeypatch):
    calls, real = [], torch.ops.mkldnn._linear_pointwise
    monkeypatch.setattr(
        torch.ops.mkldnn, "_linear_pointwise", lambda *a: calls.append(1) or real(*a)
    )
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", enabled)
    x = torch.randn(7, 11, requires_grad=True)
    F.linear(x, Stored(torch.randn(13, 11).half())).sum().backward()
    assert len(calls) == (2 if enabled else 0)
