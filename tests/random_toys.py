"""Toys with every kind of term, drawn from a seed."""

import numpy as np

import headsmith

WORDS = ["a", "b", "c", "d", "é"]


def random_toy(seed, loudest=3):
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    own = {f"block{n}": pick(["token", "position"]) for n in range(random.integers(4))}
    kinds, written = (
        {"what_i_am": "token", "where_i_am": "position"} | own,
        {"what_i_am", "where_i_am"},
    )

    def term(verb, axis):
        """`axis` is a kind of block, or a plain size."""
        names = sorted(kinds if verb == "write" else written)
        found = {"gain": round(random.uniform(-loudest, loudest), 2)}
        if axis in ("token", "position"):
            found[verb] = pick([name for name in names if kinds[name] == axis])
            if random.random() < 0.5:
                return found
            if axis == "position":
                return found | {"back": int(random.integers(-2, 4))}
            return found | {"map": {word: pick(WORDS) for word in WORDS[1:]}}
        found[verb] = pick(names)
        if axis == 1 and random.random() < 0.5:
            return found | {"total": True}
        matrix = random.normal(size=(5 if kinds[found[verb]] == "token" else pick([3, 40]), axis))
        return found | {"matrix": (matrix.T if verb == "write" else matrix).round(2).tolist()}

    def head():
        found = {}
        for first, second in (("query", "key"), ("value", "output")):
            axes = [pick(["token", "token", "position", 1, 3]) for _ in range(pick([1, 1, 2, 3]))]
            # A matrix of five columns meets a plain token term.
            found[first] = [
                term("read", 5 if a == "token" and pick([0, 0, 1]) else a) for a in axes
            ]
            found[second] = [term("write" if second == "output" else "read", a) for a in axes]
        return found

    layers = []
    for _ in range(random.integers(1, 7)):
        layers.append([head() for _ in range(pick([1, 2, 3]))])
        written |= {term["write"] for found in layers[-1] for term in found["output"]}
    return headsmith.Toy(layers, own, WORDS)


def random_words(seed, most=12):
    random = np.random.default_rng([seed, 1])
    return random.choice(WORDS, random.integers(1, most)).tolist()
