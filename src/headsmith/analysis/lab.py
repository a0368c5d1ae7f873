"""One model on one set of probes: run it intact once, then with any change, in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.interventions import INTACT, Change, final_states
from headsmith.analysis.scores import MEASURES, Scorer
from headsmith.heads import Head
from headsmith.models.checks import require_finite
from headsmith.models.model import Model, to_numpy
from headsmith.models.paths import MLP, Paths
from headsmith.models.running import Plan, Recording
from headsmith.probes.repeats import Probes
from headsmith.progress import announce, tracked

ALL = slice(None)
_JUDGED_TOGETHER = 1024  # positions: on fewer, reading the unembedding takes as long as using it


@dataclass(frozen=True)
class Outcome:
    """Means over the scored positions, for each sequence."""

    loss: np.ndarray
    accuracy: np.ndarray
    positions: int

    def __getitem__(self, rows: slice) -> "Outcome":
        return Outcome(self.loss[rows], self.accuracy[rows], self.positions)

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        return cls(
            np.concatenate([part.loss for part in parts]),
            np.concatenate([part.accuracy for part in parts]),
            parts[-1].positions,
        )


class Means:
    """What a part outputs on average, over the probes' sequences and positions."""

    def __init__(self) -> None:
        self.z: dict[int, Tensor] = {}  # by layer: head × d_head
        self.writes: dict[int, Tensor] = {}  # the embedding (-1) and the MLPs, by step

    def add(self, model: Model, recording: Recording, share: float) -> None:
        writes = {-1: recording.stream[0]}
        if model.family:
            paths = Paths(model, recording)
            writes |= {2 * n + MLP: paths.write(2 * n + MLP) for n in range(model.layers)}
        for totals, values in ((self.z, recording.z), (self.writes, writes)):
            for key, value in values.items():
                totals[key] = totals.get(key, 0) + share * value.mean((0, 1))


class Lab:
    def __init__(
        self, model: Model, probes: Probes, means: Means | None = None, record: bool = True
    ) -> None:
        """`means` are another lab's, to remove heads here in the same way as there."""
        self.model, self.probes, self.means = model, probes, means or Means()
        self.rows = model.batches(probes.tokens)
        self.heads = [Head(*place) for place in product(range(model.layers), range(model.heads))]
        # Only one batch's run is kept, so memory is the same for any number of sequences.
        self._first: Recording | None = None
        outcomes, scores = [], []
        for rows in tracked(self.rows, "Scoring every head"):
            batch, recording = probes[rows], Recording() if record else None
            scorer = Scorer(model, batch)
            outcomes.append(self._outcome(batch, Plan(watch=scorer, record=recording)))
            require_finite(model, scorer.scores)
            scores.append(to_numpy(scorer.scores))
            if recording and means is None:
                self.means.add(model, recording, len(batch) / len(probes))
            self._first = self._first or recording
        self.intact = Outcome.joined(outcomes)
        # For each measure: sequence × layer × head
        self.scores = dict(zip(MEASURES, np.moveaxis(np.concatenate(scores), -1, 0), strict=True))

    def score(self, measure: str, head: Head) -> float:
        return float(self.scores[measure][:, head.layer, head.number].mean())

    def best(self, measure: str) -> Head:
        return self.heads[int(self.scores[measure].mean(0).argmax())]

    def _outcome(self, batch: Probes, plan: Plan) -> Outcome:
        return self._judge(batch, [self.model.final_state(batch.tokens, batch.scored, plan)])[0]

    def _judge(self, batch: Probes, states: list[Tensor]) -> list[Outcome]:
        targets = self.model.tensor(batch.targets).expand(len(states), -1, -1)
        losses, wins = self.model.unembedding.judge(torch.stack(states), targets)
        require_finite(self.model, losses)
        means = zip(to_numpy(losses).mean(2), to_numpy(wins).mean(2), strict=True)
        return [Outcome(loss, accuracy, losses.shape[2]) for loss, accuracy in means]

    @cached_property
    def floor(self) -> Outcome:
        """The same second runs with nothing to copy from."""
        unrepeated = self.probes.without_repeat()
        return Outcome.joined([self._outcome(unrepeated[rows], Plan()) for rows in self.rows])

    def recordings(self, within: slice = ALL) -> Iterator[tuple[slice, Recording]]:
        """The intact run of each batch, cut to the sequences `within`."""
        start, stop, _ = within.indices(len(self.probes))
        for batch in self.rows:
            rows = slice(max(batch.start, start), min(batch.stop, stop))
            if rows.start < rows.stop:
                kept = self._first[rows] if self._first and batch.start == 0 else None
                yield rows, kept or self.model.record(self.probes[rows].tokens)

    def paths(self) -> Iterator[tuple[Probes, Paths]]:
        for rows, recording in self.recordings():
            yield self.probes[rows], Paths(self.model, recording)

    def outcomes(
        self,
        changes: Sequence[Change],
        activity: str,
        donors: Probes | None = None,
        zero: bool = False,
        within: slice = ALL,
    ) -> list[Outcome]:
        """A removed head outputs its mean, or what it outputs on `donors`, or zero."""
        order = sorted(set(changes) - {INTACT}, key=Change.place)
        parts: dict[Change, list[Outcome]] = {change: [] for change in (INTACT, *order)}
        for done, (rows, intact) in enumerate(self.recordings(within) if order else ()):
            batch = self.probes[rows]
            stand_ins = self.model.record(donors[rows].tokens).z if donors else self.means.z
            if zero:
                stand_ins = {layer: torch.zeros_like(z) for layer, z in stand_ins.items()}
            states = final_states(self.model, batch, order, intact, stand_ins)
            together = max(1, _JUDGED_TOGETHER // batch.targets.size)
            for start in range(0, len(order), together):
                announce(activity, done * len(order) + start, len(self.rows) * len(order))
                judged = self._judge(batch, list(islice(states, together)))
                for change, outcome in zip(order[start:], judged, strict=False):
                    parts[change].append(outcome)
        parts[INTACT] = [self.intact[within]]
        return [Outcome.joined(parts[change]) for change in changes]
