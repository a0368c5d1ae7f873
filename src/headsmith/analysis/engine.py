"""Run any task, intact and under interventions. Probes, text and prompts all come through here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from headsmith.heads import Head
from headsmith.models.checks import require_finite
from headsmith.models.intervention import INTACT, Baseline, Intervention
from headsmith.models.model import Model, to_numpy
from headsmith.models.paths import Paths, wide_parts
from headsmith.models.running import Plan, Recording
from headsmith.probes.task import Task, batches

_JUDGED_TOGETHER = 1024  # positions: on fewer, reading the unembedding takes as long as using it


class Removal(NamedTuple):
    heads: Sequence[Head]
    role: Literal["group", "control", "head"]


class Judged(NamedTuple):
    """For each of a task's answers."""

    loss: np.ndarray
    wins: np.ndarray


@dataclass(frozen=True)
class Outcome:
    """For each probe, window or prompt."""

    loss: np.ndarray
    accuracy: np.ndarray  # the share of its right answers that come first
    probability: np.ndarray  # their mean probability
    positions: int  # scored in each, at the least

    def __getitem__(self, rows: slice | np.ndarray) -> "Outcome":
        return Outcome(self.loss[rows], self.accuracy[rows], self.probability[rows], self.positions)

    @classmethod
    def of(cls, task: Task, judged: Judged) -> "Outcome":
        item, weight = task.answers.item, task.answers.weight
        right = np.bincount(item, weight > 0)
        wins, chances = (
            np.bincount(item, values * (weight > 0)) / right
            for values in (judged.wins, np.exp(-judged.loss))
        )
        return cls(np.bincount(item, judged.loss * weight), wins, chances, int(right.min()))

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        return cls(
            np.concatenate([part.loss for part in parts]),
            np.concatenate([part.accuracy for part in parts]),
            np.concatenate([part.probability for part in parts]),
            min(part.positions for part in parts),
        )


class Means:
    """What each part outputs on average, over the positions that tasks count."""

    def __init__(self, wide: bool = False) -> None:
        self.wide = wide
        self.z: dict[int, Tensor] = {}  # by layer: head × d_head
        self.writes: dict[str, Tensor] = {}  # of the `wide_parts`, if `wide`
        self._count = 0

    def add(self, model: Model, task: Task, recording: Recording) -> None:
        counted, more = model.tensor(task.averaged), int(task.averaged.sum())
        self._count += more

        def update(means: dict[Any, Tensor], key: object, value: Tensor) -> None:
            mean = (value.flatten(0, 1) if more == counted.numel() else value[counted]).mean(0)
            means[key] = torch.lerp(means.get(key, mean), mean, more / self._count)

        for layer, z in recording.z.items():
            update(self.z, layer, z)
        if self.wide:
            paths = Paths(model, recording)
            for part in wide_parts(model):
                update(self.writes, part, paths.write(part))


def means_over(model: Model, tasks: Iterable[Task]) -> Means:
    means = Means()
    for task in tasks:
        means.add(model, task, model.record(task.tokens))
    return means


def judge(model: Model, task: Task, plan: Plan) -> Judged:
    return next(judge_all(model, [(task, plan)]))


def judge_all(model: Model, runs: Iterable[tuple[Task, Plan]]) -> Iterator[Judged]:
    states = ((task, model.final_state(task.tokens, task.scored, plan)) for task, plan in runs)
    for batch in batches(states, lambda run: (len(run[1]), 1), lambda _: _JUDGED_TOGETHER):
        answers = np.concatenate([task.answers.token for task, _ in batch])
        hidden, sizes = torch.cat([x for _, x in batch]), [len(x) for _, x in batch]
        losses, wins = model.unembedding.judge(hidden, model.tensor(answers))
        require_finite(model, losses)
        yield from map(Judged, *(map(to_numpy, x.split(sizes)) for x in (losses, wins)))


def judge_each(
    model: Model,
    task: Task,
    intact: Recording,
    interventions: Iterable[Intervention],
    means: Baseline,
) -> Iterator[tuple[Intervention, Judged]]:
    """Each distinct one, in the order that is quickest.

    A removed head outputs what it does on the task's counterfactual, or else `means`.
    """
    order = sorted(set(interventions), key=Intervention.place)
    plans = _plans(model, task, intact, order, _baseline(model, task, means))
    return zip(order, judge_all(model, ((task, plan) for plan in plans)), strict=True)


def _baseline(model: Model, task: Task, means: Baseline) -> Baseline:
    if task.counterfactual is None:
        return means
    other = model.record(task.counterfactual.clip(min=0)).z
    if (paired := task.counterfactual[:, 0] >= 0).all():
        return other
    assert means is not None
    rows = model.tensor(paired)[:, None, None, None]
    return {layer: torch.where(rows, z, means[layer]) for layer, z in other.items()}


def _plans(
    model: Model, task: Task, intact: Recording, order: Sequence[Intervention], baseline: Baseline
) -> Iterator[Plan]:
    """A run resumes where it departs from the intact run, or from the one before if later."""
    earlier, run = INTACT, intact
    for change, following in zip(order, [*order[1:], *order[-1:]], strict=True):
        if change.first_difference(INTACT) >= change.first_difference(earlier):
            earlier, run = INTACT, intact
        edits = change.edits(baseline)
        if change.hand_built:
            edits |= change.pattern_edits(Paths(model, intact), task.key_of)
        resume, record = (run, change.first_difference(earlier)), None
        if following.first_difference(change) > following.first_difference(INTACT):
            record = run.of_layers(range(resume[1]))
            earlier, run = change, record
        yield Plan(edits, record=record, resume=resume)


def outcomes_of(
    model: Model,
    runs: Iterable[tuple[Task, Recording]],
    interventions: Sequence[Intervention],
    means: Baseline,
    progress: Callable[[int], None],
) -> dict[Intervention, Outcome]:
    """Over all the batches in `runs`. `progress` is told how many items have been judged."""
    parts, done = defaultdict(list), 0
    for task, intact in runs:
        for change, judged in judge_each(model, task, intact, interventions, means):
            parts[change].append(Outcome.of(task, judged))
            progress(done := done + len(parts[change][-1].loss))
    return {change: Outcome.joined(found) for change, found in parts.items()}
