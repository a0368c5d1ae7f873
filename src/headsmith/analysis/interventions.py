"""Changes to heads' outputs, and the edits to z that carry them out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from headsmith.heads import Head, by_layer
from headsmith.models.model import Model
from headsmith.models.paths import Paths
from headsmith.models.running import Edit, Plan, Recording
from headsmith.probes.repeats import Probes, Role


@dataclass(frozen=True)
class Change:
    removed: frozenset[Head] = frozenset()
    hand_built: frozenset[tuple[Head, Role]] = frozenset()  # heads given the ideal pattern

    def first_difference(self, other: "Change") -> int:
        """The first layer in which a run with this change departs from one with the other."""
        heads = [*self.removed ^ other.removed, *(h for h, _ in self.hand_built ^ other.hand_built)]
        return min((head.layer for head in heads), default=0)

    def place(self) -> list[tuple[int, int, str]]:
        """A key that sorts changes next to those whose runs begin in the same way."""
        steps = [*((head, "") for head in self.removed), *self.hand_built]
        return [(-head.layer, head.number, role) for head, role in sorted(steps)]


INTACT = Change()


def without(heads: Iterable[Head]) -> Change:
    return Change(frozenset(heads))


def removals(heads: Iterable[Head], stand_ins: dict[int, Tensor]) -> dict[int, Edit]:
    """A layer's stand-in is head × d_head, or that for each sequence and position."""

    def remove(layer: int, numbers: list[int], z: Tensor, _: Tensor) -> Tensor:
        z = z.clone()
        stand_in = stand_ins[layer][..., numbers, :]
        z[:, :, numbers] = stand_in if stand_in.ndim == 2 else stand_in[:, : z.shape[1]]
        return z

    return {layer: partial(remove, layer, numbers) for layer, numbers in by_layer(heads).items()}


def ideal_patterns(
    roles: Iterable[tuple[Head, Role]], probes: Probes, paths: Paths
) -> dict[int, Edit]:
    """Each head takes its own value from the expected key, or from the start token if none."""
    roles = sorted(roles)

    def attend(layer: int, z: Tensor, stream: Tensor) -> Tensor:
        attention, z = paths.attention(layer), z.clone()
        normed = attention.normed(stream)
        for head, role in roles:
            if head.layer == layer:
                values = attention.project("value", normed, [head.number])[:, 0]
                keys = paths.model.tensor(probes.keys(role)[:, : z.shape[1]])
                z[:, :, head.number] = torch.take_along_dim(values, keys[..., None], dim=1)
        return z

    return {head.layer: partial(attend, head.layer) for head, _ in roles}


def final_states(
    model: Model,
    probes: Probes,
    changes: Sequence[Change],
    intact: Recording,
    stand_ins: dict[int, Tensor],
) -> Iterator[Tensor]:
    """Each change's last hidden states at the scored positions.

    A run resumes where it departs from the intact run, or from the one before it if that is later.
    """
    earlier, run = INTACT, intact
    for change, following in zip(changes, [*changes[1:], changes[-1]], strict=True):
        if change.first_difference(INTACT) >= change.first_difference(earlier):
            earlier, run = INTACT, intact
        edits = removals(change.removed, stand_ins)
        if change.hand_built:
            edits |= ideal_patterns(change.hand_built, probes, Paths(model, intact))
        resume, record = (run, change.first_difference(earlier)), None
        if following.first_difference(change) > following.first_difference(INTACT):
            record = run.of_layers(range(resume[1]))
            earlier, run = change, record
        plan = Plan(edits, record=record, resume=resume)
        yield model.final_state(probes.tokens, probes.scored, plan)
