"""A checkpoint of Llama 2 7B's shape, with random bfloat16 weights, written a layer at a time."""

import json
import sys
from itertools import groupby
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import LlamaConfig, LlamaForCausalLM

out, config, places = Path(sys.argv[1]), LlamaConfig(dtype="bfloat16"), {}
with torch.device("meta"):
    shapes = {name: weight.shape for name, weight in LlamaForCausalLM(config).named_parameters()}
torch.manual_seed(0)
noise = (0.02 * torch.randn(2 * max(shape.numel() for shape in shapes.values()))).bfloat16()


def drawn(shape):
    start = int(torch.randint(len(noise) // 2, ()))
    values = noise[start : start + shape.numel()].view(shape).clone()
    return values if len(shape) > 1 else 1 + values


for number, (_, names) in enumerate(groupby(shapes, key=lambda name: name.split(".")[:3])):
    weights, file = {name: drawn(shapes[name]) for name in names}, f"model-{number}.safetensors"
    save_file(weights, out / file, {"format": "pt"})
    places |= dict.fromkeys(weights, file)
config.save_pretrained(out)
(out / "model.safetensors.index.json").write_text(
    json.dumps({"metadata": {}, "weight_map": places})
)
