"""One model on one set of probes: run intact once, and then open to any intervention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from torch import Tensor

from headsmith.analysis.engine import Means, Outcome, judge, outcomes_of
from headsmith.analysis.scores import Scorer
from headsmith.heads import Head
from headsmith.models.intervention import INTACT, Intervention
from headsmith.models.model import Model
from headsmith.models.paths import Paths
from headsmith.models.running import Plan, Recording
from headsmith.probes.repeats import Probes
from headsmith.probes.task import KINDS_OF_KEY
from headsmith.progress import announce, tracked

ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Experiment:
    model: Model
    probes: Probes
    rows: list[slice]  # the batches
    means: Means
    intact: Outcome
    scores: dict[str, np.ndarray]  # by kind of key: sequence × layer × head
    # Only the first batch's run is kept, so memory is the same for any number of sequences.
    first: Recording | None
    example: list[Tensor]  # by layer: every head's pattern on the first probe, if that is short

    @cached_property
    def heads(self) -> list[Head]:
        return [Head(*place) for place in product(self.model.attending, range(self.model.heads))]

    def score(self, measure: str, head: Head) -> float:
        return float(self.scores[measure][:, head.layer, head.number].mean())

    def best(self, measure: str) -> Head:
        return self.heads[int(self.scores[measure].mean(0)[self.model.attending].argmax())]

    @cached_property
    def floor(self) -> Outcome:
        """The same second runs with nothing to copy from."""
        tasks = (self.probes[rows].without_repeat().task() for rows in self.rows)
        return Outcome.joined([Outcome.of(task, judge(self.model, task, Plan())) for task in tasks])

    def recordings(self, within: slice = ALL) -> Iterator[tuple[slice, Recording]]:
        """The intact run of each batch, cut to the sequences `within`."""
        start, stop, _ = within.indices(len(self.probes))
        for batch in self.rows:
            rows = slice(max(batch.start, start), min(batch.stop, stop))
            if rows.start < rows.stop:
                kept = self.first[rows] if self.first and batch.start == 0 else None
                yield rows, kept or self.model.record(self.probes[rows].tokens)

    def paths(self) -> Iterator[tuple[Probes, Paths]]:
        for rows, recording in self.recordings():
            yield self.probes[rows], Paths(self.model, recording)

    def outcomes(
        self,
        interventions: Sequence[Intervention],
        activity: str,
        donors: Probes | None = None,
        zero: bool = False,
        within: slice = ALL,
    ) -> list[Outcome]:
        """A removed head outputs its mean, or what it outputs on `donors`, or zero."""
        found, wanted = {INTACT: self.intact[within]}, list(set(interventions) - {INTACT})
        runs = (
            (self.probes[rows].task(donors and donors[rows]), recording)
            for rows, recording in (self.recordings(within) if wanted else ())
        )
        total, means = len(wanted) * len(found[INTACT].loss), None if zero else self.means.z
        announce(activity, 0, total)
        found |= outcomes_of(
            self.model, runs, wanted, means, lambda n: announce(activity, n, total)
        )
        return [found[change] for change in interventions]


def run_experiment(
    model: Model, probes: Probes, means: Means | None = None, record: bool = True
) -> Experiment:
    """`means` are another experiment's, to remove heads here in the same way as there."""
    batches, own, first = model.batches(probes.tokens), Means(wide=model.proved is not None), None
    outcomes, scores, example = [], [], list[Tensor]()
    for rows in tracked(batches, "Scoring every head"):
        task, recording = probes[rows].task(), Recording() if record else None
        scorer = Scorer(model, task)
        outcomes.append(Outcome.of(task, judge(model, task, Plan(watch=scorer, record=recording))))
        scores.append(scorer.sums / scorer.counts[:, None, None])
        if recording and means is None:
            own.add(model, task, recording)
        first, example = first or recording, example or scorer.example
    by_kind = dict(zip(KINDS_OF_KEY, np.moveaxis(np.concatenate(scores), -1, 0), strict=True))
    return Experiment(
        model, probes, batches, means or own, Outcome.joined(outcomes), by_kind, first, example
    )
