"""Make a `Model` from a name, a folder or a model that is already loaded."""

import copy
import os
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.activations import NewGELUActivation

from headsmith.errors import HeadsmithError, require_choice
from headsmith.models import checkpoint, devices, hub
from headsmith.models.anatomy import unsupported
from headsmith.models.checks import check_hooks
from headsmith.models.model import Model
from headsmith.models.precision import require_same_answer, sample_in_float32
from headsmith.progress import announce

DTYPES = ("float32", "bfloat16", "float16")


@torch.inference_mode(False)  # weights made in inference mode could carry no gradient
def open_model(
    source: Any,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
) -> Model:
    dtype_name = str(dtype or "float32").removeprefix("torch.")
    require_choice("dtype", dtype_name, DTYPES)
    precision: torch.dtype = getattr(torch, dtype_name)
    if isinstance(source, str | os.PathLike):
        name, target = os.fspath(source), devices.choose_device(device)
        folder, commit = hub.resolve(
            name, revision, lambda config: checkpoint.plan_loading(config, name, precision, target)
        )
        announce(f"Loading {name}")
        checkpoint.read_config(folder, name)
        tokenizer = checkpoint.read_tokenizer(folder, name) if tokenizer is None else tokenizer

        def network(wanted: torch.dtype | None) -> Any:
            place = target if wanted else torch.device("cpu")
            return checkpoint.read_network(folder, name, wanted, place)
    else:
        _require_transformers_model(source, revision)
        name = source.name_or_path or type(source).__name__
        commit = getattr(source.config, "_commit_hash", None)
        tokenizer = _own_tokenizer(source.name_or_path, commit) if tokenizer is None else tokenizer

        def network(wanted: torch.dtype | None) -> Any:
            return _twin(source, name, wanted, devices.choose_device(device) if device else None)

    def opened(wanted: torch.dtype | None) -> Model:
        return Model(_prepare(network(wanted)), tokenizer, name, revision, commit)

    reference = None if precision == torch.float32 else sample_in_float32(opened(None))
    model = opened(precision)
    with model.at_work():
        if reference:
            require_same_answer(model, reference)
        check_hooks(model)
    return model


def _require_transformers_model(source: Any, revision: str | None) -> None:
    if not isinstance(source, PreTrainedModel):
        library = type(source).__module__.partition(".")[0]
        advice = {
            "transformer_lens": "Pass the model's Hub id, or a bridge's .original_model.",
            "nnsight": "Pass the model's Hub id, or the transformers model that it wraps.",
            "peft": "Pass the result of model.merge_and_unload().",
        }.get(library, "Pass a Hub id, a folder, or a model from AutoModelForCausalLM.")
        raise HeadsmithError(f"A {type(source).__name__} is not a transformers model. {advice}")
    if revision is not None:
        raise HeadsmithError(
            "A model that is already loaded has no other revision. Drop revision=."
        )
    checkpoint.require_plain_decoder(source.config)
    if source.get_output_embeddings() is None:
        raise unsupported(source.config.model_type, "it was not loaded by AutoModelForCausalLM")
    for part in source.modules():
        if type(part).__module__.startswith(("transformer_lens", "peft")):
            raise HeadsmithError(
                f"This model's layers are wrapped by {type(part).__module__.partition('.')[0]}. "
                "Pass its Hub id or folder, or a plain copy from AutoModelForCausalLM."
            )
    if any(weight.is_meta or not weight.is_floating_point() for weight in source.parameters()):
        raise HeadsmithError(
            "Some of this model's weights are quantised, offloaded or not loaded. "
            "Pass its Hub id or folder."
        )


def _own_tokenizer(name: str, commit: str | None) -> Any:
    """The tokenizer stored beside a loaded model, since arbitrary ids can wreck a real one."""
    folder = hub.tokenizer_folder(name, commit) if name else None
    return checkpoint.read_tokenizer(folder, name) if folder else None


def _twin(source: Any, name: str, dtype: torch.dtype | None, device: torch.device | None) -> Any:
    """A copy to work on, which shares each weight's memory unless that has to be converted."""
    weights = list(source.parameters())
    target = device or weights[0].device
    converted = [
        weight
        for weight in weights
        if weight.dtype != (dtype or weight.dtype) or (device and weight.device.type != device.type)
    ]
    needed = sum(weight.numel() * (dtype or weight.dtype).itemsize for weight in converted)
    devices.placement(name, needed, target)
    shared = {
        id(weight): nn.Parameter(weight.detach().to(device, dtype), requires_grad=False)
        for weight in weights
    }
    twin = copy.deepcopy(source, shared)
    for path, part in list(twin.named_modules()):
        buffers = list(part.buffers(recurse=False))
        rounded = any(buffer.dtype in (torch.float16, torch.bfloat16) for buffer in buffers)
        if rounded and "Rotary" in type(part).__name__:  # model.half() rounds the frequencies too
            twin.set_submodule(path, type(part)(part.config).to(buffers[0].device))
    return twin.to(device) if device else twin


def _prepare(network: Any) -> Any:
    network.eval().requires_grad_(False)
    config = network.config.get_text_config()
    config.output_attentions = config.output_hidden_states = False
    for path, part in list(network.named_modules()):
        if isinstance(part, NewGELUActivation):  # the same function in one kernel, not eight
            network.set_submodule(path, nn.GELU(approximate="tanh"))
        if getattr(part, "slow_but_exact", False) and part.pretraining_tp > 1:
            # This path of bloom's bypasses the projection's hook, and leaves out its bias.
            part.slow_but_exact = False
            (part.dense if hasattr(part, "dense") else part.dense_4h_to_h).bias = None
        if type(part).__name__ == "FalconAttention":
            part.register_forward_pre_hook(_alibi_once, with_kwargs=True)
    return network


def _alibi_once(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Some versions of falcon add ALiBi both in the mask and in eager attention."""
    alibi = kwargs.get("alibi")
    return args, kwargs if alibi is None else {**kwargs, "alibi": torch.zeros_like(alibi)}
