"""How often `find` recovers exactly what `build` planted, over random choices of every option.

python -m bench.planted [FIRST_SEED [COUNT]]
"""

import sys
import tempfile

import numpy as np

import headsmith


def random_options(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    layers, heads = pick(2, 3, 4, 5, 6), pick(4, 4, 6)
    options = {
        "seed": seed,
        "layers": layers,
        "heads": heads,
        "positions": pick("learned", "rotary"),
        "basis": pick("standard", "random"),
        "noise": pick(0.0, 0.5, 1.0, float(random.random())),
        "vocab": pick(48, 64),
        "context": pick(64, 96),
    }
    if options["positions"] == "rotary":
        options["kv_heads"] = pick(1, 2, heads)
    if random.random() < 0.1:
        return options | {
            "route": "other",
            "decoys": pick([], ["previous"], ["previous", "offset"]),
        }

    def some(first, last, count):
        names = [f"{layer}.{head}" for layer in range(first, last) for head in range(heads)]
        return sorted(random.choice(names, count, replace=False).tolist())

    boundary = int(random.integers(1, layers))
    previous, induction = (
        some(0, boundary, pick(1, 1, 2, 3, 4)),
        some(boundary, layers, pick(1, 2, 3, 4)),
    )
    free = (layers - boundary) * heads - len(induction)
    decoys = [pick("previous", "silent", "suppressor", "offset") for _ in range(pick(0, 1, 2, 3))]
    return options | {
        "previous": previous,
        "induction": induction,
        "split": pick("redundant", "weak", "vocabulary"),
        "decoys": decoys[:free],
    }


def summary(circuit):
    return {
        "verdict": circuit.verdict,
        "previous": set(circuit.previous_token_heads),
        "induction": set(circuit.induction_heads),
        "edges": {(edge.source, edge.target, edge.input) for edge in circuit.edges},
    }


def trial(seed):
    """What was planted, and what was found."""
    with tempfile.TemporaryDirectory() as folder:
        return headsmith.build(folder, **random_options(seed)), headsmith.find(folder, seed=seed)


def main(first=0, count=100):
    exact = fooled = named = clean = 0
    for seed in range(first, first + count):
        built, found = trial(seed)
        truth, answer = summary(built.circuit), summary(found.circuit)
        exact += truth == answer
        fooled += bool(set(built.circuit.decoys) & (answer["previous"] | answer["induction"]))
        if truth != answer:
            wrong = {
                k: v if k == "verdict" else v ^ truth[k] for k, v in answer.items() if v != truth[k]
            }
            print(f"seed {seed}: {wrong} with {random_options(seed)}", flush=True)
        if k := len(truth["induction"]):
            copy, split = found.likeness.answer["copy"], built.options["split"]
            wanted = "clean" if k == 1 else "repeated" if split == "redundant" else split
            clean += not built.options["noise"]
            named += not built.options["noise"] and (copy.way or copy.form, copy.k) == (wanted, k)
    print(f"exact members, edges and verdict: {exact} of {count}; a decoy as a member: {fooled}")
    print(f"the copy's split named with its k, among those with no noise: {named} of {clean}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
