"""The answer in words. One rule says whether a shift, a match or a copy is clean."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from headsmith.results.base import Estimate
from headsmith.results.likeness import Answer, Ceiling, Grade, Shift

CLEAN = 0.8  # of shape, and of strength
AS_GOOD = 0.9  # of the strength of its group, that a clean part has alone
THERE = 0.1  # of shape, and five times chance: below it there is no likeness at all
OWNED = 0.9  # of a token's diagonal entry, on average, that one head supplies: a split vocabulary
MOST = 0.9  # of the group's diagonal, that the k heads of a smear supply
CLOSE = " This call is close."

Grades = Mapping[str, Grade]


def listed(names: Iterable[str], most: int = 4) -> str:
    names = list(names)
    if len(names) > most + 1:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def _span(scores: Iterable[float]) -> str:
    scores = list(scores)
    return " to ".join(dict.fromkeys(f"{pick(scores):.2f}" for pick in (min, max)))


def _plus_minus(estimate: Estimate) -> str:
    return f"{estimate.value:.2f} ± {estimate.half_width or 0:.2f}"


def _at(estimate: Estimate | None, side: int = 0) -> float:
    """Its value, or an end of its interval."""
    return estimate.value + side * (estimate.half_width or 0) if estimate else 0.0


@dataclass(frozen=True)
class _Parts:
    """Heads or pairs that each might be the hand-built matrix.

    Those in a group feed one softmax, so that they can add up. The first group leads.
    """

    grades: Grades
    groups: Mapping[str, Sequence[str]]
    chance: float
    ideal: str = "identity"
    unit: str = "heads"
    among: str = ""  # what a shape is measured against
    when: str = ""  # and a strength

    @property
    def names(self) -> list[str]:
        return [name for names in self.groups.values() for name in names]

    @property
    def leader(self) -> str:
        return next(iter(self.groups))

    def _group(self, name: str) -> Grade:
        whole = next(whole for whole, names in self.groups.items() if name in names)
        return self.grades.get(whole, self.grades[name])

    def shaped(self, side: int = 0) -> list[str]:
        return [name for name in self.names if _at(self.grades[name].shape, side) >= CLEAN]

    def _as_good(self, name: str, side: int) -> bool:
        grade, group = self.grades[name], self._group(name)
        return group is grade or _at(grade.strength, side) >= AS_GOOD * _at(group.strength)

    def clean(self, side: int = 0) -> list[str]:
        strong = (n for n in self.shaped(side) if _at(self.grades[n].strength, side) >= CLEAN)
        return [name for name in strong if self._as_good(name, side)]

    def form(self, side: int) -> str:
        names = self.groups[self.leader]
        if clean := self.clean(side):
            return "clean" if len(clean) == 1 else "repeated"
        there = _at(self._group(names[0]).shape, side) >= max(THERE, 5 * self.chance)
        if there and not any(self._as_good(name, side) for name in names):
            return "smeared"
        return "faint" if self.shaped(side) else "other"

    def answer(self, matrices: Mapping[str, Tensor]) -> Answer:
        form, way = self.form(0), None
        if form == "smeared":
            heads, way, text = self._smeared(matrices)
        elif form == "other":
            best = max(self.names, key=lambda name: self.grades[name].shape.value)
            heads, shape = self.names, self.grades[best].shape.value
            kind = (
                f"A blurred {self.ideal}"
                if shape >= max(THERE, 5 * self.chance)
                else f"No {self.ideal}"
            )
            text = f"{kind}: the best shape{self.among} is {shape:.2f}, in {best}."
        else:
            heads = sorted(
                self.clean() or self.shaped(), key=lambda n: -_at(self.grades[n].strength)
            )
            text = self._counted(form, heads)
        close = self.form(-1) != self.form(1)
        text += CLOSE if close else ""
        return Answer.model_validate(
            {
                "way": way,
                "form": form,
                "k": len(heads),
                "heads": heads,
                "text": text,
                "close": close,
            }
        )

    def _counted(self, form: str, heads: list[str]) -> str:
        shapes = _span(self.grades[name].shape.value for name in heads)
        strengths = _span(_at(self.grades[name].strength) for name in heads)
        where = f"{len(heads)} of {len(self.names)} {self.unit}" if len(heads) > 1 else heads[0]
        figures = f"shape {shapes}{self.among}, strength {strengths}{self.when}"
        if rest := [self.grades[name] for name in self.names if name not in heads]:
            figures += f". The rest: {_span(grade.shape.value for grade in rest)}"
            figures += f", and {_span(_at(grade.strength) for grade in rest)}"
        if form == "faint":
            return f"The right shape in {where}, but not strong enough alone: {figures}."
        return f"A clean {self.ideal} in {where}: {figures}."

    def _smeared(self, matrices: Mapping[str, Tensor]) -> tuple[list[str], str, str]:
        names = sorted(self.groups[self.leader], key=lambda name: -float(matrices[name].trace()))
        diagonals = torch.stack([matrices[name].diagonal() for name in names])
        running = diagonals.mean(1).cumsum(0).cpu().numpy()
        k = max(2, int(np.argmax(running >= MOST * running[-1])) + 1)
        positive = diagonals.clamp(min=0)
        owned = float(positive.amax(0).sum() / positive.sum()) >= OWNED
        each, group = [self.grades[name] for name in names], self.grades[self.leader]
        way = "each with part of the vocabulary" if owned else "none strong enough alone"
        into = "" if self.leader == "all" else f" into {self.leader[4:]}"
        shape, strength = (max(_at(getattr(g, name)) for g in each) for name in Grade.model_fields)
        text = (
            f"Smeared over {k} {self.unit}{into}, {way}. Shape{self.among}: at best {shape:.2f} "
            f"alone, {_plus_minus(group.shape)} together. Strength{self.when}: {strength:.2f} "
            f"alone, {_at(group.strength):.2f} together."
        )
        if len(self.groups) > 1:
            text += f" Of all {len(self.names)} {self.unit}, {len(self.shaped())} have the shape."
        return names[:k], "vocabulary" if owned else "weak", text


_NO_SOURCE = Answer(form="other", k=0, heads=[], text="No head comes before the induction heads.")


def of_shift(shifts: Mapping[str, Shift], grades: Grades) -> Answer:
    """`shifts` begins with the head that matters most."""
    if not shifts:
        return _NO_SOURCE
    name, leader = next(iter(shifts.items()))
    if leader.by_content:
        sources = listed(dict.fromkeys(edge.source for edge in leader.suppliers), 3)
        text = (
            f"Not a shift: {name} attends one back ({leader.pattern_score:.2f}), but position "
            f"alone gives {leader.score:.2f}. Content does the work"
            f"{f', supplied by {sources}' if sources else ''}."
        )
        return Answer(form="other", k=1, heads=[name], text=text)
    return _Parts(grades, {head: [head] for head in shifts}, leader.chance, "shift").answer({})


def of_match(grades: Grades, matrices: Mapping[str, Tensor]) -> Answer:
    """`grades` begins with the pairs of the induction head that matters most."""
    groups: dict[str, list[str]] = {}
    for pair in (name for name in grades if not name.startswith("all")):
        groups.setdefault(f"all>{pair.partition('>')[2]}", []).append(pair)
    if not groups:
        return _NO_SOURCE
    count = len(next(iter(matrices.values())))
    words = "identity", "pairs", f" among {count} tokens", " on one matching token"
    return _Parts(grades, groups, 1 / count, *words).answer(matrices)


def of_copy(grades: Grades, matrices: Mapping[str, Tensor], vocabulary: int) -> Answer:
    if len(matrices) == 1:
        grades = {head: grades[head] for head in matrices}
    among = f" among all {vocabulary:,} tokens"
    return _Parts(grades, {"all": list(matrices)}, 1 / vocabulary, among=among).answer(matrices)


def of_room(ceiling: Ceiling, together: Estimate, copy: Answer) -> str:
    """The call is close unless the control clearly agrees."""
    lead, close = ceiling.shape.value - together.value, False
    for fitted, trained in (
        (ceiling.shape, together),
        (ceiling.recentred, ceiling.recentred_together),
    ):
        if fitted and trained:
            noise = math.hypot(fitted.half_width or 0, trained.half_width or 0)
            close |= math.copysign(1, lead) * (fitted.value - trained.value) < noise
    if close:
        verdict = "not clearly more than the trained copy, nor less"
    elif lead < 0:
        verdict = "less than the trained copy. A better fit may exist, so this settles nothing"
    elif copy.form == "smeared":
        verdict = "more than all together. The smear is training's choice, not a lack of room"
    else:
        verdict = "more than the trained copy"
    shape = _plus_minus(ceiling.shape)
    said = f"One head with a fitted V and O has a shape of {shape} on unseen tokens: {verdict}."
    return said + (CLOSE if close else "")
