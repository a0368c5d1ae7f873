"""What each `--part` builds, in which heads, and the settings that are worth trying for it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from torch import Tensor

from headsmith.analysis.choosing import Chosen
from headsmith.analysis.engine import means_over
from headsmith.analysis.likeness.identities import Identities
from headsmith.errors import HeadsmithError
from headsmith.heads import Head, names_of
from headsmith.making.grafting import content, match
from headsmith.making.grafting.editor import HeadEditor
from headsmith.making.grafting.fitting import (
    FitTokens,
    LayerInput,
    draw_fit_tokens,
    read_elsewhere,
    read_layers,
)
from headsmith.making.grafting.material import Material
from headsmith.making.grafting.shift import NoShift, graft_shift
from headsmith.results.graft import HeadSetting, Part

_MATCH_LINES = [[HeadSetting(gain=12, rest=rest) for rest in (1.1, 0.8, 0.6, 0.45, 0.3)]]
_COPY_LINES = [[HeadSetting(loudness=loudness) for loudness in (6, 12, 20, 30, 45, 70)]]
_TOY_LINES = [
    [HeadSetting(gain=13, rest=rest, loudness=loudness) for rest in (0.9, 0.7, 0.55, 0.4)]
    for loudness in (16, 26, 42)
]


@dataclass
class Builder:
    """Writes into its own copy of the model all that needs no tuning, and holds the rest."""

    chosen: Chosen
    material: Material
    shifts: dict[Head, float] = field(default_factory=dict)
    matches: list[match.BuiltMatch] = field(default_factory=list)
    copies: list[content.BuiltCopy] = field(default_factory=list)
    removed: list[Head] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.source = self.chosen.experiment.model
        self.editor = HeadEditor(self.source, [*self.chosen.previous, *self.chosen.induction])
        self.random = np.random.default_rng(self.chosen.recipe.seed)

    @cached_property
    def fit(self) -> FitTokens:
        return draw_fit_tokens(self.source, self.material, self.random)

    @property
    def induction(self) -> list[Head]:
        return [one.head for one in self.matches] or [one.head for one in self.copies]

    def build(self, part: Part, named: list[Head]) -> list[list[HeadSetting]]:
        """Returns the lines of settings to tune along."""
        heads = named or self.chosen.induction
        if part == "toy":
            self.toy(named)
            return _TOY_LINES
        if part in ("shift", "both"):
            self.shift(self.chosen.previous[0])
        if part == "shift":
            return []
        seen = read_layers(self.editor, self.fit, {head.layer for head in heads})
        if part == "copy":
            self.copies = [self.copy(head, seen[head.layer]) for head in heads]
            return _COPY_LINES
        self.match(heads, seen)
        return _MATCH_LINES

    def write(self, setting: HeadSetting) -> None:
        for one in self.matches:
            assert setting.gain is not None and setting.rest is not None
            one.write(setting.gain, setting.rest)
        for copy in self.copies:
            assert setting.loudness is not None
            copy.write(setting.loudness / len(self.copies))

    def shift(self, head: Head, back: int = 1) -> None:
        self.shifts[head] = graft_shift(self.editor, head, self.material.words, self.random, back)

    def match(self, heads: list[Head], seen: dict[int, LayerInput]) -> None:
        """Against whatever the heads before them write."""
        if self.editor.sharers(heads[0]):
            self.matches = [match.match_with_learned_key(h, seen[h.layer]) for h in heads]
            return
        codes = {}
        for layer, views in read_elsewhere(self.editor, self.fit, set(seen), self.random).items():
            size = match.code_size(self.editor.layers[layer])
            codes[layer] = seen[layer].code_of(seen[layer].token_read_out(views, size, 1), 1)
        self.matches = [match.match_of_code(h, seen[h.layer], codes[h.layer]) for h in heads]

    def copy(self, head: Head, seen: LayerInput) -> content.BuiltCopy:
        return content.copy_of(head, seen, self._identities.output_to_logits(head.layer))

    @cached_property
    def _identities(self) -> Identities:
        _, paths = next(self.chosen.experiment.paths())
        return Identities(self.chosen.experiment, paths, [])

    def toy(self, named: list[Head]) -> None:
        chosen, editor = self.chosen, self.editor
        if sharers := editor.sharers(chosen.induction[0]):
            raise HeadsmithError(
                f"{chosen.induction[0]} shares its key and value with {sharers[0]}, so it cannot "
                "be built whole without changing that head too. Use --part copy or --part both."
            )
        carrier, reader = toy_places(chosen, named)
        self.remove(chosen.induction)
        try:
            self.shift(carrier)
        except NoShift:
            (reader,) = named or chosen.induction[:1]
            self.notes.append(
                f"No shift can be built in {carrier}, so the trained previous-token heads "
                f"({', '.join(names_of(chosen.previous))}) are kept as they are."
            )
            seen = read_layers(editor, self.fit, {reader.layer})
            self.match([reader], seen)
        else:
            self.remove(chosen.previous)
            code = self.carry([carrier], reader)
            seen = read_layers(editor, self.fit, {reader.layer})
            self.matches = [match.match_of_code(reader, seen[reader.layer], code)]
        self.copies = [self.copy(reader, seen[reader.layer])]
        self.removed = [h for h in self.removed if h != reader and h not in self.shifts]

    def remove(self, heads: list[Head]) -> None:
        for head in heads:
            self.editor.remove(head, self._means[head.layer][head.number])
        self.removed += heads

    @cached_property
    def _means(self) -> dict[int, Tensor]:
        return means_over(self.source, self.material.tuning.prose_tasks(self.source)).z

    def carry(self, carriers: list[Head], reader: Head) -> Tensor:
        """Give heads of one layer a block each, to write a token's code in. Returns the code."""
        editor, fit, layer = self.editor, self.fit, carriers[0].layer
        size = match.code_size(editor.layers[reader.layer])
        seen = read_layers(editor, fit, {layer})[layer]
        views = read_elsewhere(editor, fit, {reader.layer}, self.random)[reader.layer]
        code = seen.code_of(seen.token_read_out(views, size, 0), 0)
        directions = content.quiet_directions(editor, fit, layer, len(carriers) * size)
        for n, head in enumerate(carriers):
            content.write_carry(head, seen, code, directions[n :: len(carriers)])
        return code


def toy_places(chosen: Chosen, named: list[Head]) -> tuple[Head, Head]:
    """The members that become the previous-token head and the induction head.

    They are as close together as can be, since layers between them blur "before me". And they are
    one step later than the trained pair if they can be, since layers after them damp the copy.
    """
    first = min(chosen.induction).layer
    later = [head for head in chosen.induction if head.layer == first + 1]
    reader = (named or later or chosen.induction)[0]
    before = [head for head in (*chosen.previous, *chosen.induction) if head.layer < reader.layer]
    if len(named) > 1 or not before:
        raise HeadsmithError(
            "The toy has one induction head, in a later layer than some other member. "
            "Give --heads one such head."
        )
    return max(before, key=lambda head: head.layer), reader
