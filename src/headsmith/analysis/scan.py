"""Every head's scores, from one pass."""

from typing import Any

from headsmith.analysis.engine import Outcome
from headsmith.analysis.experiment import Experiment, run_experiment
from headsmith.analysis.patterns import probe_example
from headsmith.analysis.statistics import estimate, share
from headsmith.analysis.text.study import study_text
from headsmith.models.model import Model
from headsmith.probes.repeats import Recipe
from headsmith.probes.task import ROLES
from headsmith.probes.windows import Corpus
from headsmith.results.base import versions_of
from headsmith.results.scan import Copying, Scan
from headsmith.results.scores import Chance, HeadScores


def scan(model: Model, recipe: Recipe, corpus: Corpus | None) -> Scan:
    experiment = run_experiment(model, recipe.draw(), record=False)
    return Scan(
        **scored(experiment, recipe),
        text=study_text(experiment, corpus, recipe, {}) if corpus else None,
    )


def copying(outcome: Outcome) -> Copying:
    return Copying(
        accuracy=share(outcome.accuracy, outcome.positions),
        loss=estimate(outcome.loss),
        loss_range=(outcome.loss.min(), outcome.loss.max()),
    )


def out_of_reach(experiment: Experiment) -> list[int]:
    farthest = experiment.probes.distances.max()
    windows = map(experiment.model.window, range(experiment.model.layers))
    return [layer for layer, window in enumerate(windows) if window and window <= farthest]


def measured(experiment: Experiment, recipe: Recipe) -> dict[str, Any]:
    """The fields of every result that comes from probes."""
    return {
        "versions": versions_of(),
        "model": experiment.model.description,
        "probes": recipe.describe(experiment.probes),
        "copy_accuracy": experiment.intact.accuracy.mean(),
        "copying": copying(experiment.intact),
        "out_of_reach": out_of_reach(experiment),
    }


def head_scores(experiment: Experiment) -> dict[str, HeadScores]:
    sizes = {
        role: len(range(experiment.probes.positions)[experiment.probes.queries(role)])
        for role in ROLES
    }
    return {
        str(head): HeadScores.of(
            {role: share(experiment.scores[role][:, *head], sizes[role]) for role in ROLES}
        )
        for head in experiment.heads
    }


def chance_of(experiment: Experiment) -> Chance:
    return Chance(**{role: experiment.probes.chance(role) for role in ROLES})


def scored(experiment: Experiment, recipe: Recipe) -> dict[str, Any]:
    """The fields that `scan` and `find` share."""
    return {
        **measured(experiment, recipe),
        "heads": head_scores(experiment),
        "chance": chance_of(experiment),
        "example": probe_example(experiment, recipe),
    }
