"""The stock induction toy at any gains, and the three matrices that trained heads are held to."""

import math
from typing import Any

import numpy as np

from headsmith.handmade.circuit import Gains
from headsmith.handmade.matrices import Blocks
from headsmith.handmade.toy import PARTS, WHAT, WHERE, Toy


def induction_toy(gains: Gains) -> Toy:
    data = Toy.read("induction").to_dict()
    (first,), (second,) = (layer["heads"] for layer in data["layers"])
    for head, gain in ((first, gains.shift), (second, gains.match)):
        head["query"][0]["gain"] = head["key"][0]["gain"] = gain
    second["value"][0]["gain"] = gains.copy
    return Toy(data["layers"], data["blocks"])


def _wiring(toy: Toy) -> list[Any]:
    return [
        [
            {part: [term | {"gain": 1} for term in head[part]] for part in PARTS}
            for head in layer["heads"]
        ]
        for layer in toy.to_dict()["layers"]
    ]


def gains_of(toy: Toy) -> Gains | None:
    """If it is the induction toy, with only its gains changed and none below zero."""
    gains = [term.gain for *_, term in toy.terms()]
    if _wiring(toy) != _wiring(Toy.read("induction")) or min(gains) < 0:
        return None
    shift, note, match, copy = (a * b for a, b in zip(gains[::2], gains[1::2], strict=True))
    return Gains(math.sqrt(shift), math.sqrt(note * match), copy)


def three_matrices(size: int, gains: Gains) -> dict[str, np.ndarray]:
    """The shift over `size` positions, and the match and the copy over as many tokens."""
    toy = induction_toy(gains)
    blocks = Blocks(toy, list(map(str, range(size))), size)
    first, second = (blocks.matrices(head) for (head,) in toy.layers)
    what, where = blocks[WHAT], blocks[WHERE]
    return {
        "shift": first.W_Q[where] @ first.W_K[where].T,
        "match": second.W_Q[what] @ (first.W_V[what] @ first.W_O @ second.W_K).T,
        "copy": second.W_V[what] @ second.W_O[:, what],
    }
