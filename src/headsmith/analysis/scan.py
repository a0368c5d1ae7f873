"""Every head's scores, from one pass."""

from typing import Any

from headsmith.analysis.lab import Lab, Outcome
from headsmith.analysis.statistics import estimate
from headsmith.models.model import Model
from headsmith.probes.repeats import ROLES, Recipe
from headsmith.results.base import versions_of
from headsmith.results.scan import Chance, Copying, HeadScores, Scan


def scan(model: Model, recipe: Recipe) -> Scan:
    return Scan(**scored(Lab(model, recipe.draw(), record=False), recipe))


def copying(outcome: Outcome) -> Copying:
    return Copying(
        accuracy=estimate(outcome.accuracy),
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


def scored(lab: Lab, recipe: Recipe) -> dict[str, Any]:
    """The fields that `scan` and `find` share."""
    heads = {}
    for head in lab.heads:
        fields: dict[str, Any] = {}
        for role in ROLES:
            score = estimate(lab.scores[role][:, head.layer, head.number])
            fields |= {role: score.value, f"{role}_ci": score.half_width}
        heads[str(head)] = HeadScores(**fields)
    chance = Chance(**{role: lab.probes.chance(role) for role in ROLES})
    return {**measured(lab, recipe), "heads": heads, "chance": chance}
