"""Save any toy as a checkpoint in GPT-2's layout, and check it against the toy itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from headsmith.analysis.toy_trace import checked_run
from headsmith.errors import HeadsmithError
from headsmith.handmade.circuit import softmax
from headsmith.handmade.matrices import Blocks
from headsmith.handmade.toy import PARTS, WHAT, Toy
from headsmith.making.planting.blueprint import StreamLayout, exact_axes
from headsmith.making.planting.build import copy_accuracy
from headsmith.making.planting.design import MOST_WEIGHTS
from headsmith.models.assembling import (
    SPECIAL,
    LayerWeights,
    assemble,
    save_checkpoint,
    word_tokenizer,
)
from headsmith.models.loading import open_model
from headsmith.models.model import to_numpy
from headsmith.results.base import versions_of
from headsmith.results.build import Build

_SEQUENCES = 8
_BALLAST = 2000  # times the longest row: the norms then change nothing that float32 can hold
_AGREES = 0.02
_UNLIKELY = 30  # nats below every word, for the tokenizer's own two tokens


@dataclass(frozen=True)
class ToyDesign:
    toy: Toy
    vocab: Sequence[str]
    heads: int  # at least, in each layer; the rest do nothing
    context: int
    basis: str
    seed: int


def _layers(design: ToyDesign, blocks: Blocks) -> list[LayerWeights]:
    toy, count = design.toy, max(design.heads, *map(len, design.toy.layers))
    heads = [head for layer in toy.layers for head in layer]
    sizes = (sum(map(blocks.size, blocks.axes(head, part))) for head in heads for part in PARTS)
    d_head = max(*sizes, math.ceil((blocks.width + 2) / count))
    if len(toy.layers) * (count * d_head) ** 2 > MOST_WEIGHTS:
        raise HeadsmithError("That model would be too large. Lower --heads, --context or --vocab.")
    layers = [LayerWeights.zeros(count, count, blocks.width, d_head) for _ in toy.layers]
    for layer, own in zip(layers, toy.layers, strict=True):
        for number, head in enumerate(own):
            for name, W in vars(blocks.matrices(head)).items():
                getattr(layer, name)[number, : len(W), : W.shape[1]] = W
    return layers


def build_toy(design: ToyDesign, out: Path) -> Build:
    toy, words, context = design.toy, design.vocab, design.context
    blocks = Blocks(toy, words, context, {"a constant": 1})
    layers, random = _layers(design, blocks), np.random.default_rng(design.seed)
    # From few words and from many, so that some sequences are full of matches and some have none.
    drawn = [
        random.choice(random.permutation(len(words))[: 2**n], context - 1)
        for n in range(_SEQUENCES)
    ]
    logits, longest = [], 1.0
    for ids in drawn:
        run = checked_run(toy, [None, *(words[i] for i in ids)], words)
        logits.append(run.streams[-1][:, run.blocks[WHAT]])
        longest = max(longest, *(np.linalg.norm(stream, axis=1).max() for stream in run.streams))
    tokens = np.pad(np.array(drawn) + len(SPECIAL), ((0, 0), (1, 0)))
    heads, _, d_head = layers[0].W_Q.shape
    axes = exact_axes(blocks.width, heads * d_head, design.basis, design.seed, _BALLAST * longest)
    layout = StreamLayout(blocks, layers, axes, special_logit=-2 * longest - _UNLIKELY)
    network, tokenizer = assemble(layout.blueprint()), word_tokenizer(words)
    found = to_numpy(network(torch.from_numpy(tokens)).logits.softmax(-1))[..., len(SPECIAL) :]
    difference = np.abs(found - softmax(np.array(logits))).max()
    if not difference <= _AGREES:
        raise HeadsmithError(
            f"In float32 this toy's probabilities would be off by up to {difference:.2f}, since "
            "they hang on tiny differences between large numbers. Lower its gains."
        )
    model = open_model(network, tokenizer)
    options: dict[str, Any] = {
        "layers": len(layers),
        "heads": model.heads,
        "vocab": list(words),
        "context": context,
    }
    result = Build(
        versions=versions_of(),
        out=str(out),
        family=model.description.family,
        fingerprint=model.description.fingerprint,
        options={**options, "basis": design.basis, "seed": design.seed},
        gains=None,
        noise_size=0,
        copy_accuracy=copy_accuracy(model) if len(words) > 2 else None,
        circuit=None,
        toy=toy.to_dict(),
        largest_difference=difference,
    )
    save_checkpoint(network, tokenizer, out)
    return result
