"""Every head's scores, from one pass."""

from typing import Any

from headsmith.analysis.lab import Lab, Outcome
from headsmith.analysis.statistics import estimate, share
from headsmith.analysis.text.study import study
from headsmith.models.model import Model
from headsmith.probes.repeats import ROLES, Recipe
from headsmith.probes.windows import Corpus
from headsmith.results.base import versions_of
from headsmith.results.scan import Copying, Scan
from headsmith.results.scores import Chance, HeadScores


def scan(model: Model, recipe: Recipe, corpus: Corpus | None) -> Scan:
    lab = Lab(model, recipe.draw(), record=False)
    return Scan(**scored(lab, recipe), text=study(lab, corpus, recipe.seed, {}) if corpus else None)


def copying(outcome: Outcome) -> Copying:
    return Copying(
        accuracy=share(outcome.accuracy, outcome.positions),
        loss=estimate(outcome.loss),
        loss_range=(outcome.loss.min(), outcome.loss.max()),
    )


def out_of_reach(lab: Lab) -> list[int]:
    farthest = lab.probes.distances.max()
    windows = map(lab.model.window, range(lab.model.layers))
    return [layer for layer, window in enumerate(windows) if window and window <= farthest]


def measured(lab: Lab, recipe: Recipe) -> dict[str, Any]:
    """The fields of every result that comes from probes."""
    return {
        "versions": versions_of(),
        "model": lab.model.description,
        "probes": recipe.describe(lab.probes),
        "copy_accuracy": lab.intact.accuracy.mean(),
        "copying": copying(lab.intact),
        "out_of_reach": out_of_reach(lab),
    }


def head_scores(lab: Lab) -> dict[str, HeadScores]:
    sizes = {role: len(range(lab.probes.positions)[lab.probes.queries(role)]) for role in ROLES}
    return {
        str(head): HeadScores.of(
            {role: share(lab.scores[role][:, *head], sizes[role]) for role in ROLES}
        )
        for head in lab.heads
    }


def chance_of(lab: Lab) -> Chance:
    return Chance(**{role: lab.probes.chance(role) for role in ROLES})


def scored(lab: Lab, recipe: Recipe) -> dict[str, Any]:
    """The fields that `scan` and `find` share."""
    return {**measured(lab, recipe), "heads": head_scores(lab), "chance": chance_of(lab)}
