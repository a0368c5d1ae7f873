"""Put plain matrices into a stock architecture, and write ordinary checkpoints."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from headsmith.files import staged

START, UNKNOWN = "<s>", "<unk>"
SPECIAL = (START, UNKNOWN)  # ids 0 and 1; the words follow


@dataclass(frozen=True)
class LayerWeights:
    """Scores are plain dot products; the architecture's own scaling is undone on assembly."""

    W_Q: np.ndarray  # head × width × d_head
    W_K: np.ndarray  # key head × width × d_head
    W_V: np.ndarray
    W_O: np.ndarray  # head × d_head × width

    @classmethod
    def zeros(cls, heads: int, key_heads: int, width: int, d_head: int) -> "LayerWeights":
        W_Q, W_K, W_V = (np.zeros((n, width, d_head)) for n in (heads, key_heads, key_heads))
        return cls(W_Q, W_K, W_V, np.zeros((heads, d_head, width)))


@dataclass(frozen=True)
class Blueprint:
    """An attention-only model: GPT-2's layout if it has `positions`, else Llama's."""

    embedding: np.ndarray  # token × width
    positions: np.ndarray | None
    layers: list[LayerWeights]
    unembedding: np.ndarray  # token × width
    norm_gain: float
    context: int
    rotary_base: float | None


def word_tokenizer(words: Sequence[str]) -> Any:
    ids = {word: index for index, word in enumerate((*SPECIAL, *words))}
    backend = Tokenizer(models.WordLevel(ids, unk_token=UNKNOWN))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(
        single=f"{START} $A", special_tokens=[(START, ids[START])]
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=START, unk_token=UNKNOWN)


def attention_only(positions: str, vocabulary: int, seed: int = 0, **sizes: Any) -> Any:
    """GPT-2's layout for "learned" positions, else Llama's: untied, no dropout, a dead MLP."""
    if positions == "learned":
        sizes |= {"n_inner": 1, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}
    else:
        sizes["intermediate_size"] = 1
    config = AutoConfig.for_model(
        "gpt2" if positions == "learned" else "llama",
        vocab_size=vocabulary,
        bos_token_id=SPECIAL.index(START),
        eos_token_id=None,
        tie_word_embeddings=False,
        **sizes,
    )
    with torch.random.fork_rng(devices=[]):  # the caller's own random numbers are not disturbed
        torch.default_generator.manual_seed(seed)
        network = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, parameter in network.named_parameters():
        if ".mlp." in name:
            parameter.requires_grad_(False).zero_()
    return network


def assemble(plan: Blueprint) -> Any:
    heads, width, d_head = plan.layers[0].W_Q.shape
    sizes: dict[str, Any] = {
        "hidden_size": width,
        "num_hidden_layers": len(plan.layers),
        "num_attention_heads": heads,
        "max_position_embeddings": plan.context,
    }
    if plan.positions is None:
        rotary = {"rope_type": "default", "rope_theta": plan.rotary_base}
        sizes |= {
            "head_dim": d_head,
            "rope_parameters": rotary,
            "num_key_value_heads": len(plan.layers[0].W_K),
        }
    scheme, values = (
        ("rotary", _llama(plan)) if plan.positions is None else ("learned", _gpt2(plan))
    )
    network = attention_only(scheme, len(plan.embedding), **sizes)
    values["lm_head.weight"] = plan.unembedding
    for name, parameter in network.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data.copy_(torch.as_tensor(values.pop(name, plan.norm_gain if is_gain else 0.0)))
    assert not values, f"not in the architecture: {list(values)}"
    return network.eval()


def _side_by_side(layer: LayerWeights) -> list[np.ndarray]:
    """Q, K and V as width × (head, d_head), and O as (head, d_head) × width."""
    unscaled = layer.W_Q * layer.W_Q.shape[-1] ** 0.5
    return [
        *(np.hstack(list(W)) for W in (unscaled, layer.W_K, layer.W_V)),
        np.vstack(list(layer.W_O)),
    ]


def _gpt2(plan: Blueprint) -> dict[str, Any]:
    values = {"transformer.wte.weight": plan.embedding, "transformer.wpe.weight": plan.positions}
    for n, (*inputs, output) in enumerate(map(_side_by_side, plan.layers)):
        values[f"transformer.h.{n}.attn.c_attn.weight"] = np.hstack(inputs)
        values[f"transformer.h.{n}.attn.c_proj.weight"] = output
    return values


def _llama(plan: Blueprint) -> dict[str, Any]:
    values = {"model.embed_tokens.weight": plan.embedding}
    for n, matrices in enumerate(map(_side_by_side, plan.layers)):
        for letter, W in zip("qkvo", matrices, strict=True):
            values[f"model.layers.{n}.self_attn.{letter}_proj.weight"] = W.T
    return values


def tokenizer_files(tokenizer: Any) -> set[str]:
    """The names that `save_checkpoint` will write for it."""
    with tempfile.TemporaryDirectory() as folder:
        if tokenizer is not None:
            tokenizer.save_pretrained(folder)
        return set(os.listdir(folder))


def save_checkpoint(
    network: Any, tokenizer: Any, folder: Path, loads_as: torch.dtype | None = None
) -> None:
    """Each weight is stored in the type that it has."""
    with staged(folder) as scratch:
        network.save_pretrained(scratch)
        if loads_as:  # transformers has just written the first weight's type
            network.config.dtype = loads_as
            network.config.save_pretrained(scratch)
        if tokenizer is not None:
            tokenizer.save_pretrained(scratch)
