"""A folder of checkpoints of a real model's size: copies of it, with less noise at each step."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, out, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
torch.manual_seed(0)
for step in range(count):
    model = AutoModelForCausalLM.from_pretrained(name)
    for weight in model.parameters():
        if weight.ndim == 2:
            weight.data += 0.03 * (1 - (step + 1) / count) * torch.randn(weight.shape)
    for part in (model, AutoTokenizer.from_pretrained(name)):
        part.save_pretrained(f"{out}/checkpoint-{step}")
