"""A decoder ready for experiments."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from headsmith.models import chunked, devices
from headsmith.models.anatomy import first_of, locate_blocks
from headsmith.models.families import FAMILIES
from headsmith.models.isolation import plain_torch
from headsmith.models.products import stored
from headsmith.models.running import Pass, Plan, Recording
from headsmith.models.unembedding import Unembedding
from headsmith.models.vocabulary import Vocabulary
from headsmith.results.base import ModelRecord

# Enough to reach the processor's matrix rate at this width. A narrower model needs more.
_CPU_BATCH_TOKENS, _AT_WIDTH = 520, 512
_GPU_BATCH_TOKENS = 16384
_HASHED_AT_ONCE = 1 << 19


class Model:
    """Wraps a transformers model that belongs to headsmith: never the caller's own object."""

    def __init__(
        self,
        network: Any,
        tokenizer: Any,
        name: str,
        revision: str | None = None,
        commit: str | None = None,
        folder: Path | None = None,
    ) -> None:
        self.folder = folder and folder.resolve()  # none for a model that the caller loaded
        self.network, self.name, self.revision, self.commit = network, name, revision, commit
        self.config = network.config.get_text_config()
        self.decoder = network.get_decoder()
        self.holder, self.blocks = locate_blocks(self.decoder, self.config)
        self.family = FAMILIES.get(self.config.model_type)
        self.unembedding = Unembedding.of(network.get_output_embeddings(), self.config)
        embedding = network.get_input_embeddings().weight
        self.device: torch.device = embedding.device
        self.dtype: torch.dtype = embedding.dtype
        size = min(len(embedding), len(self.unembedding.weight))
        self.vocabulary = Vocabulary(tokenizer, self.config, size)
        self.layers: int = len(self.blocks)
        self.heads: int = self.config.num_attention_heads
        self.width: int = self.config.hidden_size
        self.context: int | None = getattr(self.config, "max_position_embeddings", None)
        self.can_chunk = chunked.eager_function(self.blocks[0].attention) is not None
        self.blocks_return_tuples = False  # settled by the load-time check

    @property
    def parallel(self) -> bool:
        """Whether a layer's MLP runs beside its attention, and not after it."""
        flags = ("use_parallel_residual", "parallel_attn")
        stated = any(getattr(self.config, flag, False) for flag in flags)
        return self.family is not None and (self.family.parallel or stated)

    @property
    def learns_positions(self) -> bool:
        """Whether positions are added to the stream, and not brought in by attention."""
        return first_of(self.holder, ("wpe", "embed_positions")) is not None

    def mlp(self, layer: int) -> nn.Module:
        assert self.family is not None
        return self.blocks[layer].module.get_submodule(self.family.mlp)

    def window(self, layer: int) -> int | None:
        """How many positions a layer sees, its own included, if that is limited."""
        attention = self.blocks[layer].attention
        if getattr(attention, "attention_type", None) == "local":
            return int(self.config.window_size)
        kinds = getattr(self.config, "layer_types", None)
        if kinds and kinds[layer] != "sliding_attention":
            return None
        return getattr(self.config, "sliding_window", None) or None

    def batch_size(self, length: int) -> int:
        """How many sequences to run together, with room for a gradient through every layer."""
        per_token = 4 * self.layers * (24 * self.width + 3 * self.heads * length)
        affordable = devices.free_memory(self.device) // (2 * per_token)
        on_cpu = _CPU_BATCH_TOKENS * min(8, max(1, _AT_WIDTH // self.width))
        wanted = on_cpu if self.device.type == "cpu" else _GPU_BATCH_TOKENS
        return max(1, min(wanted, affordable) // length)

    def batches(self, tokens: np.ndarray) -> list[slice]:
        size = self.batch_size(tokens.shape[1])
        return [slice(start, start + size) for start in range(0, len(tokens), size)]

    def at_work(self) -> AbstractContextManager[object]:
        """No gradients, and new tensors on the model's device, whatever the caller has set."""
        return plain_torch(self.device)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(array), device=self.device)

    def run(self, tokens: np.ndarray, plan: Plan) -> Tensor | None:
        with Pass(self, plan) as forward:
            return forward.run(self.tensor(tokens))

    def record(
        self, tokens: np.ndarray, stop: int | None = None, streams_only: bool = False
    ) -> Recording:
        recording = Recording()
        self.run(tokens, Plan(record=recording, streams_only=streams_only, stop=stop))
        return recording

    def final_state(self, tokens: np.ndarray, scored: tuple[np.ndarray, ...], plan: Plan) -> Tensor:
        """What the unembedding reads at each scored (sequence, position)."""
        if not plan.watch and (plan.resume or not plan.record):
            tokens = tokens[:, : scored[1].max(initial=0) + 1]  # nothing later is read
        needed = tuple(map(self.tensor, scored))
        hidden = self.run(tokens, replace(plan, needed=needed))
        assert hidden is not None
        return hidden[tuple(index.to(hidden.device) for index in needed)]

    @cached_property
    def description(self) -> ModelRecord:
        return ModelRecord(
            id=self.name,
            revision=self.revision,
            commit=self.commit,
            fingerprint=fingerprint_of(self.network),
            family=self.config.model_type,
            layers=self.layers,
            heads=self.heads,
            dtype=str(self.dtype).removeprefix("torch."),
            device=str(self.device),
            has_tokenizer=self.vocabulary.tokenizer is not None,
        )


def fingerprint_of(network: nn.Module) -> str:
    digest = xxhash.xxh3_128()
    for _, parameter in sorted(network.named_parameters(), key=lambda item: item[0]):
        for piece in stored(parameter).detach().flatten().split(_HASHED_AT_ONCE):
            digest.update(piece.cpu().float().numpy().data)
    return digest.hexdigest()


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
