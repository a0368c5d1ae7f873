"""A decoder ready for experiments."""

import re
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from headsmith.errors import HeadsmithError
from headsmith.heads import Head, HeadNames, parse_heads
from headsmith.models import devices
from headsmith.models.anatomy import Anatomy, affine, context_of
from headsmith.models.isolation import plain_torch
from headsmith.models.layout import Layout
from headsmith.models.products import stored
from headsmith.models.running import Pass, Plan, Recording
from headsmith.models.vocabulary import Vocabulary
from headsmith.results.base import AdapterRecord, ModelRecord

# Enough to reach the processor's matrix rate at this width. A narrower model needs more.
_CPU_BATCH_TOKENS, _AT_WIDTH = 520, 512
_GPU_BATCH_TOKENS = 16384
_WINDOWS = ("sliding_window", "sliding_window_size", "attention_chunk_size")
_HASHED_AT_ONCE = 1 << 19


class Model:
    """Wraps a transformers model that belongs to headsmith: never the caller's own object."""

    def __init__(
        self,
        anatomy: Anatomy,
        tokenizer: Any,
        name: str,
        revision: str | None = None,
        commit: str | None = None,
        folders: tuple[Path, ...] = (),
        adapter: AdapterRecord | None = None,
    ) -> None:
        self.folders, self.adapter = (
            folders,
            adapter,
        )  # no folders for a model that the caller loaded
        self.anatomy, self.name, self.revision, self.commit = anatomy, name, revision, commit
        self.network, self.config, self.blocks = anatomy.network, anatomy.config, anatomy.blocks
        self.unembedding, embedding = anatomy.unembedding, anatomy.embedding.weight
        self.device: torch.device = embedding.device
        self.dtype: torch.dtype = embedding.dtype
        size = min(len(embedding), len(self.unembedding.weight))
        self.vocabulary = Vocabulary(tokenizer, self.config, size)
        self.layers, self.heads = len(self.blocks), anatomy.heads
        self.attending = [layer for layer, block in enumerate(self.blocks) if block.attention]
        self.width = affine(self.blocks[self.attending[0]].output, self.device)[0].shape[1]
        self.context = context_of(self.config)
        # Both are settled by `checks.prove_weights`.
        self.proved: tuple[Layout, int] | None = None  # on sequences up to this length
        self.unproved: str | None = None  # why not

    @property
    def layout(self) -> Layout:
        assert self.proved is not None, "the weights are read only once they are proved"
        return self.proved[0]

    def parse_heads(self, names: HeadNames | None) -> list[Head]:
        heads = parse_heads(names, self.layers, self.heads)
        if absent := [head for head in heads if head.layer not in self.attending]:
            raise HeadsmithError(
                f"There is no head {absent[0]}: that layer does not attend. Name one in layer "
                f"{', '.join(map(str, self.attending))}."
            )
        return heads

    def window(self, layer: int) -> int | None:
        """How many positions a layer sees, its own included, if that is limited."""
        attention = self.blocks[layer].attention
        if getattr(attention, "attention_type", None) == "local":
            return int(self.config.window_size)
        kinds = getattr(self.config, "layer_types", None)
        if attention is None or (kinds and not re.search("sliding|chunked", kinds[layer])):
            return None
        return next(filter(None, (getattr(self.config, name, None) for name in _WINDOWS)), None)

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
        with Pass(self.anatomy, plan) as forward:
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
            width=self.width,
            layers_without_heads=sorted({*range(self.layers)} - {*self.attending}),
            adapter=self.adapter,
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
