"""Models that come wrapped: by torch.compile, by pruning, or by a PEFT adapter."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.utils.prune import BasePruningMethod

from headsmith.errors import HeadsmithError, MachineFault, first_line
from headsmith.models import hub


def _is_pefts(thing: object) -> bool:
    return type(thing).__module__.startswith("peft.")


def _masks(module: nn.Module) -> dict[int, Any]:
    hooks = module._forward_pre_hooks.items()
    return {key: hook for key, hook in hooks if isinstance(hook, BasePruningMethod)}


def _is_compiled(module: nn.Module) -> bool:
    forward = vars(module).get("forward")
    return "_orig_mod" in module._modules or hasattr(forward, "_torchdynamo_orig_callable")


def adapter_kind(source: Any) -> str | None:
    """Such as LORA, if the model has an adapter that is switched on."""
    parts = source.modules() if isinstance(source, nn.Module) else ()
    if not any(_is_pefts(p) and getattr(p, "disable_adapters", None) is False for p in parts):
        return None
    return "+".join(dict.fromkeys(config.peft_type.value for config in source.peft_config.values()))


def adapter_state(source: nn.Module) -> object:
    names = ("_active_adapter", "_disable_adapters", "scaling")
    return [[repr(vars(m).get(name)) for name in names] for m in source.modules() if _is_pefts(m)]


def unwrapped(source: Any, merge: bool = True) -> Any:
    """The plain model that computes the same, or with no `merge` its base.

    If there is a wrapper this is a copy, which shares the weights that stay as they are.
    """
    if not isinstance(source, nn.Module):
        return source
    if not any(_is_pefts(m) or _masks(m) or _is_compiled(m) for m in source.modules()):
        return source
    source = getattr(source, "_orig_mod", source)
    if _is_pefts(source):
        if source.active_peft_config.is_prompt_learning or not hasattr(source, "get_base_model"):
            raise _unmergeable("it adds tokens, or mixes kinds of adapter")
        source = source.get_base_model()
    shared: dict[int, Any] = {id(w): nn.Parameter(w.detach(), False) for w in source.parameters()}
    for part in source.modules():  # what deepcopy cannot take, and what is replaced below
        shared |= {id(getattr(part, mask._tensor_name)): None for mask in _masks(part).values()}
        shared |= {id(vars(part)["forward"]): None} if _is_compiled(part) else {}
    own = _plain(copy.deepcopy(source, shared), merge)
    vars(own).pop("peft_config", None)
    own._hf_peft_config_loaded = False
    if (
        head := own.get_output_embeddings()
    ) and head.weight is not own.get_input_embeddings().weight:
        own.config.tie_word_embeddings = False
    return own


def _plain(module: Any, merge: bool) -> Any:
    module = module._modules.get("_orig_mod", module)
    if vars(module).get("forward", True) is None:
        del module.forward
    for key, mask in _masks(module).items():
        name = mask._tensor_name
        masked = mask.apply_mask(module)
        for held in (name, f"{name}_orig", f"{name}_mask"):
            delattr(module, held)
        del module._forward_pre_hooks[key]
        setattr(module, name, nn.Parameter(masked, False))
    if _is_pefts(module):
        return _plain(_merged(module, merge and not module.disable_adapters), merge)
    for name, child in module.named_children():
        setattr(module, name, _plain(child, merge))
    return module


def _merged(layer: Any, merge: bool) -> nn.Module:
    """peft adds in place, and in half precision would round much of an adapter away."""
    for part in layer.modules() if merge else ():
        for name, weight in part.named_parameters(recurse=False):
            setattr(part, name, nn.Parameter(weight.to(torch.float32, copy=True), False))
    try:
        if hasattr(layer, "unload_and_optionally_merge_module"):
            return layer.unload_and_optionally_merge_module(merge, False, None)
        if merge:
            layer.merge()
        return layer.get_base_layer()
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        raise _unmergeable(first_line(error).rstrip(".")) from error


def _unmergeable(reason: str) -> HeadsmithError:
    return HeadsmithError(
        f"This adapter cannot be merged into the weights ({reason}). Use one such as LoRA."
    )


def base_of(folder: Path, name: str) -> tuple[str, str | None] | None:
    """The name and revision of the base model, if the folder holds an adapter."""
    if not (path := folder / hub.ADAPTER_FILE).is_file():
        return None
    if any((folder / file).is_file() for file in hub.WEIGHT_FILES):
        raise HeadsmithError(
            f"{name} holds both whole weights and an adapter, which may or may not be merged into "
            f"them already. Give a folder with only the one, or only the other."
        )
    try:
        config = json.loads(path.read_bytes())
        return config["base_model_name_or_path"].strip(), config.get("revision")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise HeadsmithError(
            f"{path} does not name a base model. Set its base_model_name_or_path."
        ) from error


def with_adapter(base: Any, folder: Path, name: str) -> Any:
    try:
        from peft import PeftConfig, get_peft_model
    except ImportError as error:
        raise MachineFault(
            f"{name} is a PEFT adapter, such as LoRA. Install headsmith[peft] to read it."
        ) from error
    if not hub.has_weights(folder):
        raise hub.NoWeights(f"{name} has no {hub.ADAPTER_WEIGHTS[0]}. Save the adapter again.")
    try:
        config: Any = PeftConfig.from_pretrained(str(folder))
        config.megatron_config = None  # with one, peft imports a module that the file names
        with torch.random.fork_rng(devices=[]):  # it draws weights, which are then replaced
            model: Any = get_peft_model(base, config)
        for part in filter(_is_pefts, model.base_model.model.modules()):
            part.float()  # or the adapter would be rounded to the type of its base
        report = model.load_adapter(str(folder), "default", torch_device="cpu")
    except Exception as error:  # peft, torch and safetensors each raise their own kinds
        raise HeadsmithError(
            f"The adapter {name} cannot be put on its base: {first_line(error)} Check its files, "
            "or load it yourself in Python and pass the model."
        ) from error
    if unmatched := [*report.missing_keys, *report.unexpected_keys]:
        raise HeadsmithError(
            f"{len(unmatched)} weights of the adapter {name} are missing or have no place in its "
            f"base, such as {min(unmatched)}. Check its base_model_name_or_path."
        )
    return model
