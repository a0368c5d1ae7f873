"""Changes written into the weights of a copy of the model."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from headsmith.errors import HeadsmithError
from headsmith.heads import Head
from headsmith.models.anatomy import affine
from headsmith.models.assembling import save_checkpoint
from headsmith.models.attention import Attention
from headsmith.models.copies import private_copy
from headsmith.models.intervention import Baseline, Intervention
from headsmith.models.model import Model, fingerprint_of
from headsmith.models.products import as_float32, stored
from headsmith.results.circuit import Input

_BIAS_SWITCHES = ("attention_bias", "use_bias", "bias", "enable_bias")  # of different families


def has_bias(attention: Attention, kind: Input) -> bool:
    return attention.projections[kind].terms[0].module.bias is not None


def rewrite(attention: Attention, kind: Input, number: int, W: Tensor, b: Tensor) -> None:
    """The weights may share memory with the caller's, so they are replaced and never changed."""
    (term,) = attention.projections[kind].terms
    module: Any = term.module
    columns = term.columns[attention.owner(kind, number)].to(module.weight.device)
    weight = stored(module.weight).detach().to(torch.float32, copy=True)
    (weight if isinstance(module, Conv1D) else weight.T)[:, columns] = W.to(weight)
    module.weight = nn.Parameter(as_float32(weight), requires_grad=False)
    if module.bias is not None:
        bias = module.bias.detach().clone()
        bias[columns] = b.to(bias)
        module.bias = nn.Parameter(bias, requires_grad=False)


def rewrite_output(model: Model, head: Head, W_O: Tensor, added: Tensor | None = None) -> None:
    module: Any = model.blocks[head.layer].output
    weight = stored(module.weight).detach().to(torch.float32, copy=True)
    rows = weight if isinstance(module, Conv1D) else weight.T
    rows.unflatten(0, (model.heads, -1))[head.number] = W_O.to(weight)
    module.weight = nn.Parameter(as_float32(weight), requires_grad=False)
    if added is not None and module.bias is not None:
        module.bias = nn.Parameter(module.bias + added.to(module.bias), requires_grad=False)


def baseline_from(model: Model, means: Mapping[str, Any], heads: Iterable[Head]) -> Baseline:
    """The user's own vectors, by the heads' names."""
    baseline: dict[int, Tensor] = {}
    for head in heads:
        size = len(affine(model.blocks[head.layer].output, model.device)[0]) // model.heads
        mean = torch.as_tensor(means.get(str(head), []), dtype=torch.float32)
        if mean.shape != (size,) or not mean.isfinite().all():
            raise HeadsmithError(
                f"means has no vector of {size} numbers for {head}. Give what .means() returns."
            )
        baseline.setdefault(head.layer, torch.zeros(model.heads, size))[head.number] = mean
    return baseline


def _output_of(network: nn.Module, model: Model, layer: int) -> Any:
    """A layer's output projection, in another network of the same build."""
    names = {part: name for name, part in model.network.named_modules()}
    return network.get_submodule(names[model.blocks[layer].output])


def edited_network(
    model: Model, intervention: Intervention, baseline: Baseline, shared: bool
) -> Any:
    """A plain transformers model with no hooks of ours. `shared`: its other weights may be ours."""
    network = private_copy(model.network, model.name, model.dtype, None, shared)
    config = network.config.get_text_config()
    config._attn_implementation = "eager"
    for layer in intervention.by_layer():
        output = _output_of(network, model, layer)
        dtype, device = output.weight.dtype, output.weight.device
        W_O, b_O = affine(output, device)
        W_O, added = intervention.as_weights(layer, W_O.unflatten(0, (model.heads, -1)), baseline)
        weight = W_O.flatten(0, 1) if isinstance(output, Conv1D) else W_O.flatten(0, 1).T
        output.weight = nn.Parameter(weight.to(dtype).contiguous(), requires_grad=False)
        if added is not None:
            output.bias = nn.Parameter((b_O + added).to(dtype), requires_grad=False)
    return network


def _with_room_for_means(model: Model) -> Any:
    """An empty model of this family whose output projections have biases, if it can have them."""
    for switch in (None, *(name for name in _BIAS_SWITCHES if hasattr(model.config, name))):
        config = copy.deepcopy(model.network.config)
        if switch:
            setattr(config.get_text_config(), switch, True)
        with torch.device("meta"):
            empty = type(model.network)(config)
        if _output_of(empty, model, model.attending[0]).bias is not None:
            return empty
    return None


def require_place_for_means(model: Model) -> None:
    if _with_room_for_means(model) is None:
        raise HeadsmithError(
            f"A {model.config.model_type} checkpoint has no bias after its heads, and so nowhere "
            "to hold their mean. Use --method zero, or in Python load(…).edited(…)."
        )


def save_edited(model: Model, intervention: Intervention, baseline: Baseline, out: Path) -> str:
    """As a checkpoint that plain transformers loads. Returns its fingerprint."""
    network = edited_network(model, intervention, baseline, shared=True)
    if baseline is not None:
        empty = _with_room_for_means(model)
        for name in _BIAS_SWITCHES:
            if hasattr(model.config, name):
                setattr(
                    network.config.get_text_config(),
                    name,
                    getattr(empty.config.get_text_config(), name),
                )
        for name in dict(empty.named_parameters()).keys() - dict(network.named_parameters()).keys():
            part = network.get_submodule(name.removesuffix(".bias"))  # the switch adds others too
            part.bias = nn.Parameter(part.weight.new_zeros(empty.get_parameter(name).shape), False)
    save_checkpoint(network, model.vocabulary.tokenizer, out)
    return fingerprint_of(network)
