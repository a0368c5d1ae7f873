"""Two tasks for real models, generated from templates."""

from itertools import permutations

import numpy as np

NAMES = ["Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry", "Laura", "Oscar"]
SCENES = [
    "After {} and {} reached the harbour, {} handed a rope to",
    "While {} and {} were cooking dinner, {} passed the salt to",
    "When {} and {} sat down in the library, {} lent a pencil to",
    "Then {} and {} walked to the market. {} gave a basket to",
]
THINGS = ["river", "chair", "apple", "cloud", "horse", "glass", "paper", "stone", "music", "bread"]
LABELS = ["seven", "blue", "north", "iron", "March", "lamp", "salt", "queen"]


def indirect_object(count, seed=0):
    """The corrupted prompt has three other names, as in Wang et al.'s ABC prompts."""
    random, records = np.random.default_rng(seed), []
    for number in range(count):
        right, wrong, *others = random.choice(NAMES, 5, replace=False).tolist()
        order, scene = list(permutations([right, wrong]))[number % 2], SCENES[number // 2 % 4]
        prompt, corrupted = scene.format(*order, wrong), scene.format(*others)
        records.append({"prompt": prompt, "answer": right, "wrong": wrong, "corrupted": corrupted})
    return records


def arbitrary_labels(count, seed=0):
    """Each of four words gets a label at random, is shown twice, and is then asked for."""
    random, records = np.random.default_rng(seed), []
    for _ in range(count):
        things, labels = (random.choice(pool, 4, replace=False) for pool in (THINGS, LABELS))
        shots = "".join(f"{things[n]}: {labels[n]}\n" for n in random.permutation(8) % 4)
        records.append({"prompt": f"{shots}{things[0]}:", "answer": labels[0], "wrong": labels[1]})
    return records
