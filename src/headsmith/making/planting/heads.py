"""The toy's two heads, adapted to each role, in a stream that still has named blocks."""

import math
from dataclasses import replace

import numpy as np

from headsmith.handmade import circuit
from headsmith.handmade.induction import induction_toy
from headsmith.handmade.matrices import AttentionHead, Axis, Blocks
from headsmith.handmade.rotary import turned_back
from headsmith.handmade.toy import WHAT, Term
from headsmith.heads import Head
from headsmith.making.planting.design import DECOYS, INDUCTION_LIKE, Design
from headsmith.models.assembling import LayerWeights
from headsmith.probes.repeats import LENGTH

_SUPPRESSION = 0.1  # of what the members write together, for each suppressor


class PlantedHeads:
    """Beyond the toy's blocks, the stream has a constant 1 and, only where they are needed:

    answer   what an induction head writes if a later one would mistake that for "what I am"
    note     the other route's second note
    unread   what decoys write
    """

    def __init__(self, design: Design) -> None:
        self.design, self.roles = design, design.roles()
        size, self.rotary = len(design.words), design.positions == "rotary"
        roles = set(self.roles.values())
        matching = ("induction", "copier", *INDUCTION_LIKE)
        layers = {head.layer for head, role in self.roles.items() if role in matching}
        self.last_match = max(layers)
        needed = {
            "answer": len(layers) > 1,
            "note": "copier" in roles,
            "unread": bool(roles & {"previous", "offset"}),
        }
        # Just enough for 99%, so that a head at half strength is not enough alone.
        self.gains = circuit.Gains(
            shift=math.sqrt(math.log(1e4 * design.context)),
            match=math.sqrt(math.log(200 * design.context)),
            copy=math.log(100 * (size + 3)),
        )
        # Of the rotary planes, the fastest third carry the shift and the rest barely turn.
        self.fast = max(8, math.ceil(size / 4))
        self.toy = induction_toy(self.gains._replace(copy=1))
        extra: dict[str, Axis] = {name: "token" for name in needed if needed[name]}
        length = 0 if self.rotary else design.context
        self.blocks = Blocks(self.toy, design.words, length, extra | {"constant": 1})
        self.rotary_base = (50.0 * design.context) ** 3
        smallest = max(size, design.context, math.ceil((self.blocks.width + 1) / design.heads))
        self.d_head = 6 * self.fast if self.rotary else smallest

    def head(self, place: Head) -> AttentionHead:
        """Gains on values go in W_O, so that heads which share a key and value can differ."""
        role = self.roles[place]
        answer = WHAT if place.layer == self.last_match else "answer"
        if role == "previous_token":
            return self._noting(1, "before_me", self._part(place, self.design.previous))
        if role in ("previous", "offset"):
            period = min(LENGTH, self.design.context // 3)  # passes for induction on classic probes
            return self._noting(1 if role == "previous" else period - 1, "unread")
        if role == "key_note":
            return self._noting(3, "before_me")
        if role == "value_note":
            return self._noting(2, "note")
        if role == "copier":
            return self._matching("note", answer, self.gains.copy)
        return self._matching(WHAT, answer, self._copy_gain(place))

    def _part(self, place: Head, group: list[Head]) -> np.ndarray:
        """For each word, how much of the work this member of the group does."""
        words = np.arange(len(self.design.words))
        if self.design.split == "vocabulary":
            return np.equal(words % len(group), group.index(place)).astype(float)
        return np.full(len(words), 1 / len(group) if self.design.split == "weak" else 1.0)

    def _copy_gain(self, place: Head) -> np.ndarray | float:
        members = self.design.induction
        copies = len(members) if self.design.split == "redundant" else 1
        suppressors = self.design.decoys.count("suppressor")
        suppression = min(_SUPPRESSION * copies, 0.6 / max(suppressors, 1))
        gain = self.gains.copy / (1 - suppressors * suppression)
        if place in members:
            return gain * self._part(place, members)
        return -suppression * gain if self.roles[place] == "suppressor" else 0.0

    def _padded(self, W: np.ndarray) -> np.ndarray:
        return np.pad(W, ((0, 0), (0, self.d_head - W.shape[1])))

    def _finished(self, toy: AttentionHead, gain: np.ndarray | float) -> AttentionHead:
        W_Q, W_K, W_V, W_O = map(self._padded, (toy.W_Q, toy.W_K, toy.W_V, toy.W_O.T * gain))
        return AttentionHead(W_Q, W_K, W_V, W_O.T)

    def _noting(self, back: int, into: str, gain: np.ndarray | float = 1.0) -> AttentionHead:
        (head,) = self.toy.layers[0]
        query = [replace(head.query[0], back=back)]
        toy = self.blocks.matrices(replace(head, query=query, output=[Term(into)]))
        if self.rotary:
            toy = replace(toy, W_Q=self._phases(back), W_K=self._phases(0))
        return self._finished(toy, gain)

    def _phases(self, back: int) -> np.ndarray:
        """A constant vector turned `back` positions back, which rotation then lines up."""
        planes = self.d_head // 2
        radians = self.rotary_base ** -(np.arange(self.fast) / planes)
        vector = self.gains.shift * turned_back(radians, self.design.context, back)
        W = np.zeros((self.blocks.width, self.d_head))
        W[-1, : self.fast], W[-1, planes : planes + self.fast] = vector.real, vector.imag
        return W

    def _matching(self, value: str, into: str, gain: np.ndarray | float) -> AttentionHead:
        (head,) = self.toy.layers[1]
        toy = self.blocks.matrices(replace(head, value=[Term(value)], output=[Term(into)]))
        if self.rotary:
            still = np.eye(self.d_head)[np.arange(self.d_head) % (self.d_head // 2) >= self.fast]
            still = still[: len(self.design.words)]
            toy = replace(toy, W_Q=toy.W_Q @ still, W_K=toy.W_K @ still)
        return self._finished(toy, gain)

    def layers(self) -> list[LayerWeights]:
        return [self._layer(n) for n in range(self.design.layers)]

    def _layer(self, layer: int) -> LayerWeights:
        design = self.design
        found = LayerWeights.zeros(design.heads, design.kv_heads, self.blocks.width, self.d_head)
        here = [place for place in self.roles if place.layer == layer]
        for place in sorted(here, key=lambda place: self.roles[place] not in DECOYS):
            head, group = self.head(place), place.number // (design.heads // design.kv_heads)
            found.W_Q[place.number], found.W_O[place.number] = head.W_Q, head.W_O
            # A shared key holds position and token in different dimensions. Members come last,
            # so a shared value is theirs.
            found.W_K[group] = np.where(head.W_K != 0, head.W_K, found.W_K[group])
            found.W_V[group] = head.W_V
        return found
