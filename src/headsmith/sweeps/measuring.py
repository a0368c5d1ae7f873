"""Measure one checkpoint. The same function runs in this process and on a Ray worker."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from headsmith.analysis.experiment import Experiment, run_experiment
from headsmith.analysis.likeness.arrays import excerpt, sample
from headsmith.analysis.likeness.copying import contest, joined
from headsmith.analysis.likeness.identities import wins
from headsmith.analysis.likeness.trained import TrainedMatrices
from headsmith.analysis.scan import head_scores
from headsmith.analysis.subjects import Subjects
from headsmith.errors import HeadsmithError, MachineFault, naming_machine_faults
from headsmith.models.checks import require_weights
from headsmith.models.hub import NoWeights
from headsmith.models.isolation import isolated
from headsmith.models.loading import Lineage
from headsmith.probes.repeats import Recipe
from headsmith.progress import listening
from headsmith.results.timeline import Point
from headsmith.sweeps.sources import Checkpoint

EXCERPT = 24  # smaller than `find`'s, since there are three for each of hundreds of checkpoints


@dataclass(frozen=True)
class RunSettings:
    """What is the same for every checkpoint."""

    recipe: Recipe
    subjects: Subjects | None  # the heads whose likeness is followed, if any
    lineage: Lineage
    shape: tuple[int, int, int]  # layers, heads, vocabulary
    device: str | None
    dtype: str | None


def gap(checkpoint: Checkpoint, error: HeadsmithError) -> Point:
    note = "It has no weights." if isinstance(error, NoWeights) else str(error)
    return Point(step=checkpoint.step, name=checkpoint.name, status="missing", note=note)


def fetch_and_measure(checkpoint: Checkpoint, settings: RunSettings) -> Point:
    try:
        with isolated(), listening(lambda *_: None), checkpoint.fetched(None) as folder:
            return measure(checkpoint, folder, settings)
    except NoWeights as error:
        return gap(checkpoint, error)


def measure(checkpoint: Checkpoint, folder: Path, settings: RunSettings) -> Point:
    """A checkpoint that cannot be read, or has diverged, is a gap and does not end the run."""
    try:
        with naming_machine_faults():
            return _measure(checkpoint, folder, settings)
    except MachineFault:
        raise
    except HeadsmithError as error:
        return gap(checkpoint, error)


def _measure(checkpoint: Checkpoint, folder: Path, settings: RunSettings) -> Point:
    model = settings.lineage.open(folder, settings.device, settings.dtype)
    if (model.layers, model.heads, model.vocabulary.size) != settings.shape:
        raise HeadsmithError(
            "Its layers, heads or vocabulary are not those of the last checkpoint."
        )
    with model.at_work():
        probes = settings.recipe.draw()
        if settings.subjects:
            require_weights(model, "Likeness", probes.positions)
        experiment = run_experiment(model, probes, record=settings.subjects is not None)
        return point_of(experiment, checkpoint, settings)


def point_of(experiment: Experiment, checkpoint: Checkpoint, settings: RunSettings) -> Point:
    subjects = settings.subjects
    parts = _likeness(TrainedMatrices(experiment, settings.recipe, subjects)) if subjects else {}
    drawn = partial(sample, seed=settings.recipe.seed, size=EXCERPT)
    return Point(
        step=checkpoint.step,
        name=checkpoint.name,
        status="ok",
        commit=checkpoint.commit,
        fingerprint=experiment.model.description.fingerprint,
        induction=experiment.score("induction", experiment.best("induction")),
        previous_token=experiment.score("previous_token", experiment.best("previous_token")),
        copy_accuracy=experiment.intact.accuracy.mean(),
        loss=experiment.intact.loss.mean(),
        likeness={part: score for part, (score, _) in parts.items()},
        heads=head_scores(experiment),
        excerpts={
            part: excerpt(m, np.arange(len(m))[:EXCERPT] if part == "shift" else drawn(len(m)))
            for part, (_, m) in parts.items()
        },
    )


def _likeness(trained: TrainedMatrices) -> dict[str, tuple[float, Tensor]]:
    """The leading head's shift and match, and the copy of all heads together."""
    shift, matrix = trained.shifts[trained.subjects.previous[0]]
    parts = {"shift": (shift.score, matrix)}
    if pairs := trained.subjects.pairs:
        matrix = trained.matches(trained.inputs)[f"all>{pairs[0][1]}"]
        parts["match"] = wins(matrix).mean(), matrix
    together = joined(
        trained.copiers(trained.subjects.induction, trained.inputs, trained.experiment)
    )
    won = contest(trained.model, [together], trained.ids).alone
    return parts | {"copy": (won.mean(), together.among(trained.model, trained.ids))}
