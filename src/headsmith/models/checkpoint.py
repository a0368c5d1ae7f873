"""Read a checkpoint folder into a transformers model, refusing anything that is not whole."""

import copy
import inspect
import os
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMultimodalLM,
    AutoTokenizer,
    PreTrainedTokenizerBase,
)
from transformers.modeling_utils import load_state_dict
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES,
)
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from headsmith.errors import HeadsmithError, MachineFault, first_line
from headsmith.models import devices, hub
from headsmith.models.anatomy import unsupported

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_MULTIMODAL = MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES
_COMPILED = "_orig_mod."  # in the keys of a model that was saved after torch.compile
_OLD_BUFFER = re.compile(r"(inv_freq|masked_bias|(attn|attention)\.bias)$")
_OF_A_RUN = re.compile(r"checkpoint|ckpt|step|epoch|^(final|best|last|latest)", re.IGNORECASE)


@dataclass(frozen=True)
class Architecture:
    """What config.json says, which is enough to refuse a model before its weights are read."""

    stored: bytes
    config: Any
    parameters: int

    def describes(self, folder: Path) -> bool:
        path, adapted = folder / "config.json", (folder / hub.ADAPTER_FILE).exists()
        return not adapted and path.is_file() and path.read_bytes() == self.stored

    def placement(self, name: str, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
        return devices.placement(name, self.parameters * dtype.itemsize, device)


def read_architecture(folder: Path, name: str) -> Architecture:
    config = _read_config(folder, name)
    try:
        with torch.device("meta"):
            count = _loader(config).from_config(copy.deepcopy(config)).num_parameters()
    except (ImportError, KeyError, TypeError, ValueError) as error:
        raise HeadsmithError(
            f"transformers cannot build {name} from its config.json: {first_line(error)}"
        ) from error
    return Architecture((folder / "config.json").read_bytes(), config, count)


def _read_config(folder: Path, name: str) -> Any:
    if not (folder / "config.json").is_file():
        raise HeadsmithError(
            f"{name} has no config.json. Give a folder written by save_pretrained."
        )
    try:
        config = AutoConfig.from_pretrained(folder, **_LOCAL)
    except Exception as error:  # a config's own validators raise many kinds
        if "trust_remote_code" in str(error):
            raise HeadsmithError(
                f"{name} needs its own code, which headsmith never runs. If you trust it, load it "
                "in Python with trust_remote_code=True and pass the loaded model."
            ) from error
        raise HeadsmithError(
            f"transformers cannot read the config.json of {name}: {first_line(error)} "
            "Repair the file, or upgrade transformers."
        ) from error
    if config.model_type not in {*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *_MULTIMODAL}:
        raise unsupported(config.model_type, "it is not a decoder-only language model")
    require_decoder(config)
    if stated := getattr(config, "quantization_config", None):
        _require_dequantisable(stated.get("quant_method"), name)
        stated["dequantize"] = True
    return config


def _loader(config: Any) -> Any:
    """A folder with a vision or audio part is loaded whole, and only its text decoder is run."""
    kind = config.model_type
    whole = _MULTIMODAL.get(kind) in (config.architectures or ())
    causal = kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not whole
    return AutoModelForCausalLM if causal else AutoModelForMultimodalLM


def _require_dequantisable(method: str | None, name: str) -> None:
    kind = AUTO_QUANTIZATION_CONFIG_MAPPING.get(method or "")
    if kind is None or "dequantize" not in inspect.signature(kind).parameters:
        raise HeadsmithError(
            f"{name} is quantised by {method or 'bitsandbytes'}, which transformers cannot undo as "
            "it loads. Give the unquantised checkpoint. For bitsandbytes, the result of "
            "model.dequantize() will also do."
        )


def require_decoder(config: Any) -> None:
    masked = any(kind.endswith("ForMaskedLM") for kind in config.architectures or [])
    if config.is_encoder_decoder:
        raise unsupported(config.model_type, "it is an encoder-decoder")
    if masked:
        raise unsupported(config.model_type, "it is an encoder, which sees the tokens ahead")


def read_network(
    folder: Path,
    name: str,
    architecture: Architecture,
    dtype: torch.dtype | None,
    device: torch.device,
) -> Any:
    """With no dtype, the weights stay as they are stored."""
    files = hub.weight_files(folder)
    if not files:
        raise hub.NoWeights(
            f"{name} has no weights: neither model.safetensors nor pytorch_model.bin. "
            "Give a folder written by save_pretrained."
        )
    if lost := [path.name for path in files if not path.is_file()]:
        raise HeadsmithError(f"{name} lacks the weights file {lost[0]}. Copy or download it again.")
    spread = {}
    try:
        headers = {k: x for file in files for k, x in load_state_dict(str(file), "meta").items()}
        dtype = dtype or _stored_type(headers)
        compiled = any(_COMPILED in key for key in headers)
        spread = architecture.placement(name, dtype, device)
        loaded: Any = _loader(architecture.config).from_pretrained(
            folder,
            config=copy.deepcopy(architecture.config),
            dtype=dtype,
            attn_implementation="eager",
            weights_only=True,
            key_mapping={re.escape(_COMPILED): ""} if compiled else None,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported below, by name
            **spread,
            **_LOCAL,
        )
    except HeadsmithError:
        raise
    except ImportError as error:
        extra = " Install headsmith[accelerate] to spread it over several GPUs." if spread else ""
        raise MachineFault(f"{name} needs a library: {first_line(error)}{extra}") from error
    except pickle.UnpicklingError as error:
        raise HeadsmithError(
            f"The weights file of {name} is damaged, or holds pickled code, which headsmith never "
            "runs. Save the model again as safetensors."
        ) from error
    except (SafetensorError, OSError, RuntimeError, EOFError, ValueError) as error:
        raise HeadsmithError(
            f"The weights of {name} cannot be read, and may be truncated ({first_line(error)}). "
            f"Save them again in {folder}, or fetch them with `hf download --force-download`."
        ) from error
    network, report = loaded
    _require_whole(name, report)
    if any(weight.is_meta for weight in network.parameters()):  # accelerate's last resort
        raise MachineFault(
            f"{name} does not fit on these GPUs, and part of it would be left on disk. Free some "
            "of their memory, or use --device cpu."
        )
    if compiled:  # or a copy would be saved with those keys again
        network._weight_conversions = None
    return network if spread else network.to(device)  # from the mapped file, with no copy here


def _stored_type(headers: dict[str, torch.Tensor]) -> torch.dtype:
    """The type that loses nothing. transformers' "auto" believes config.json, which can err."""
    types = {
        tensor.dtype
        for key, tensor in headers.items()
        if tensor.is_floating_point() and not _OLD_BUFFER.search(key)
    }
    return types.pop() if types in ({torch.float16}, {torch.bfloat16}) else torch.float32


def _require_whole(name: str, report: dict[str, Any]) -> None:
    """transformers would draw these at random, or drop them, and only warn."""
    # Other extra keys are harmless: old mask buffers, a value head.
    extra = [key for key in report["unexpected_keys"] if re.search(r"\.\d+\..*\.weight$", key)]
    for fault, keys in (
        ("are missing", report["missing_keys"]),
        ("are of layers that config.json has no place for", extra),
        (
            "have another shape than config.json gives",
            [key[0] for key in report["mismatched_keys"]],
        ),
    ):
        if keys:
            raise HeadsmithError(
                f"{len(keys)} of the weights of {name} {fault}, such as {min(keys)}. "
                "Use a complete checkpoint of a causal language model."
            )


def tokenizer_home(folder: Path) -> Path | None:
    """The Trainer often keeps the tokenizer only in the run's folder, above its checkpoints."""
    own = folder.resolve()
    places = [own, own.parent] if _OF_A_RUN.search(own.name) else [own]
    return next(filter(hub.has_tokenizer, places), None)


def read_tokenizer(folder: Path, name: str) -> Any:
    if (home := tokenizer_home(folder)) is None:
        return None  # AutoTokenizer would make up an empty one
    # Its class may be stated only in the model's config, which a run's folder need not have.
    borrowed = not (home / "config.json").exists() and (folder / "config.json").exists()
    options = {"config": _read_config(folder, name)} if borrowed else {}
    try:
        return AutoTokenizer.from_pretrained(home, **options, **_LOCAL)
    except Exception as error:  # the tokenizers library raises plain Exception
        raise HeadsmithError(
            f"The tokenizer of {name} cannot be read ({first_line(error)}). Repair its files, "
            "or load it yourself in Python and pass tokenizer=."
        ) from error


def given_tokenizer(tokenizer: Any) -> Any:
    """What the caller passed as `tokenizer=`: nothing, a tokenizer, a folder or a Hub id."""
    if tokenizer is None or isinstance(tokenizer, PreTrainedTokenizerBase):
        return tokenizer
    if not isinstance(tokenizer, str | os.PathLike):
        raise HeadsmithError(
            f"tokenizer is a {type(tokenizer).__name__}. Give a folder, a Hub id, or a tokenizer "
            "from AutoTokenizer."
        )
    name = os.fspath(tokenizer)
    place = Path(name).expanduser()
    found = read_tokenizer(place if place.exists() else hub.tokenizer_folder(name, None), name)
    if found is None:
        raise HeadsmithError(f"{name} holds no tokenizer. Give the folder with tokenizer.json.")
    return found
