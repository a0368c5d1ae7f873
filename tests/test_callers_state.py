"""The caller's settings and threads change no answer, and are as they were afterwards."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from tiny import tiny

import headsmith

NAMED = {"previous": "0.1", "induction": "2.3", "sequences": 4, "length": 5}


def test_threads_can_share_a_model():
    model, filters = headsmith.load(tiny("gpt_neox")), list(warnings.filters)
    heads = ["0.1", "1.2", "2.3", "0.4"] * 3

    def effects(head):
        return headsmith.ablate(model, head).effects

    wanted = list(map(effects, heads))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(effects, heads)) == wanted
    assert (effects("0.1"), warnings.filters) == (wanted[0], filters)


@contextmanager
def setting(write, value, usual):
    write(value)
    try:
        yield
    finally:
        write(usual)


def precisions():
    backends = (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)
    return [backend.fp32_precision for backend in backends]


def set_everywhere(precision):
    torch.backends.fp32_precision = precision


MODES = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "inference": torch.inference_mode,
    "float64": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "bfloat16": lambda: setting(torch.set_default_dtype, torch.bfloat16, torch.float32),
    "meta": lambda: torch.device("meta"),
    "medium": lambda: setting(torch.set_float32_matmul_precision, "medium", "highest"),
    "tf32": lambda: setting(set_everywhere, "tf32", "none"),
}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    model, seen = tiny("llama"), set()
    model.model.layers[0].register_forward_pre_hook(lambda *_: seen.update(precisions()[1:]))

    def run():
        trained = headsmith.train(tmp_path_factory.mktemp("run"), steps=3)
        return headsmith.find(model, **NAMED), trained.curve, seen <= {"none", "ieee"}

    return run, run()


@pytest.mark.parametrize("mode", MODES)
def test_a_mode_of_torch_changes_nothing_and_stays(work, mode):
    run, wanted = work
    torch.backends.cuda.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"
    with MODES[mode]():
        before = precisions(), torch.get_default_dtype(), torch.is_inference_mode_enabled()
        got = run()
        assert (
            precisions(),
            torch.get_default_dtype(),
            torch.is_inference_mode_enabled(),
        ) == before
    assert got == wanted
    assert not {"tf32", "bf16"} & set(precisions())
