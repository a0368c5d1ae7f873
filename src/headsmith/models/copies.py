"""A model that the caller has loaded: where it came from, and a copy of it to work on."""

import copy
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_utils import load_state_dict

from headsmith.errors import HeadsmithError
from headsmith.models import checkpoint, devices, hub
from headsmith.models.anatomy import unsupported
from headsmith.models.products import stored
from headsmith.models.wrappers import adapter_state


def require_transformers_model(source: Any, revision: str | None) -> None:
    if not isinstance(source, PreTrainedModel):
        library = type(source).__module__.partition(".")[0]
        advice = {
            "transformer_lens": "Pass the model's Hub id, or a bridge's .original_model.",
            "nnsight": "Pass the model's Hub id, or the transformers model that it wraps.",
        }.get(library, "Pass a Hub id, a folder, or a model from AutoModelForCausalLM.")
        raise HeadsmithError(f"A {type(source).__name__} is not a transformers model. {advice}")
    if revision is not None:
        raise HeadsmithError(
            "A model that is already loaded has no other revision. Drop revision=."
        )
    checkpoint.require_decoder(source.config)
    if getattr(source.config, "quantization_config", None):
        raise HeadsmithError(
            "This model is quantised, so its weights cannot be read as matrices. Pass its Hub id "
            "or folder, or for bitsandbytes the result of model.dequantize()."
        )
    if source.get_output_embeddings() is None:
        raise unsupported(source.config.model_type, "it was not loaded by AutoModelForCausalLM")
    for part in source.modules():
        if type(part).__module__.startswith("transformer_lens"):
            raise HeadsmithError(
                "This model's layers are wrapped by transformer_lens. "
                "Pass its Hub id or folder, or a plain copy from AutoModelForCausalLM."
            )
    if any(weight.is_meta or not weight.is_floating_point() for weight in source.parameters()):
        raise HeadsmithError(
            "Some of this model's weights are quantised, offloaded or not loaded. "
            "Pass its Hub id or folder."
        )


def commit_of(source: Any) -> str | None:
    """transformers keeps no record of it, so it is the cached commit with these very weights."""
    name = source.name_or_path
    for folder in hub.snapshots(name) if name and not Path(name).is_dir() else ():
        with suppress(HeadsmithError, SafetensorError, OSError):
            if hub.has_weights(folder) and _holds_weights(folder, source):
                return folder.name
    return None


def _holds_weights(folder: Path, source: Any) -> bool:
    def key(name: str, weight: Tensor) -> object:
        """transformers renames weights as it loads them, but not their layers' numbers."""
        return *re.findall(r"\.(\d+)\.", name), weight.shape

    saved = defaultdict(list)
    for file in hub.weight_files(folder):
        for name, weight in load_state_dict(str(file)).items():  # mapped, and not yet read
            saved[key(name, weight)].append(weight)
    return all(
        any(torch.equal(weight.cpu(), other) for other in saved[key(name, weight)])
        for name, weight in source.named_parameters()
    )


def own_tokenizer(name: str, commit: str | None) -> Any:
    """The tokenizer stored with a loaded model, since arbitrary ids can wreck a real one."""
    if not name:
        return None
    if Path(name).is_dir():
        return checkpoint.read_tokenizer(Path(name), name)
    try:
        folder = hub.tokenizer_folder(name, commit)
    except HeadsmithError as error:
        if not hub.snapshots(name):
            return None  # nothing shows that the name was ever a Hub model's
        raise type(error)(
            f"The tokenizer of {name} is not in the cache, and the Hub did not serve it. Check "
            "the connection, or pass tokenizer=."
        ) from error
    return checkpoint.read_tokenizer(folder, name)


def private_copy(
    source: Any,
    name: str,
    dtype: torch.dtype | None,
    device: torch.device | None,
    shared: bool = True,
) -> Any:
    """If `shared`, each weight keeps the source's memory unless it has to be converted."""
    needed: Counter[torch.device] = Counter()
    for weight in map(stored, source.parameters()):
        moved = device and device.type != weight.device.type
        if not shared or moved or weight.dtype != (dtype or weight.dtype):
            needed[device or weight.device] += weight.numel() * (dtype or weight.dtype).itemsize
    for place, size in needed.items():
        devices.require_room(name, size, [place])
    weights = {
        id(w): nn.Parameter(stored(w).detach().to(device, dtype, copy=not shared), False)
        for w in source.parameters()
    }
    own = copy.deepcopy(source, weights)
    if device:
        _move_buffers(own, device)
    return own


def _move_buffers(own: nn.Module, device: torch.device) -> None:
    """Never by the model's `to`: accelerate ties that method to the caller's own model."""
    for part in own.modules():
        if vars(part).pop("_hf_hook", None):  # it would send the inputs to the old device
            del part.forward, part._old_forward
        for name, buffer in part.named_buffers(recurse=False):
            setattr(part, name, buffer.to(device))


def state_of(source: Any) -> object:
    """Changes when the model is edited. `.data` gets past torch's own count of changes."""
    digest = xxhash.xxh3_128()
    for tensor in (*source.parameters(), *source.buffers()):
        if not tensor.is_meta:
            for piece in tensor.detach().flatten().split(1 << 24):
                digest.update(piece.cpu().contiguous().view(torch.uint8).numpy().data)
    parts = [(id(m), *m._forward_pre_hooks, *m._forward_hooks) for m in source.modules()]
    places = [weight.data_ptr() for weight in source.parameters()]
    return digest.digest(), parts, places, source.config.to_dict(), adapter_state(source)
