"""The circuit's heads for work that needs no proof: from a saved result, or from a quick search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from headsmith.analysis.experiment import Experiment, run_experiment
from headsmith.analysis.search.search import search_members
from headsmith.analysis.subjects import Subjects, best_scoring
from headsmith.errors import HeadsmithError
from headsmith.heads import Head
from headsmith.models.checks import prove_weights
from headsmith.models.model import Model
from headsmith.probes.repeats import Recipe
from headsmith.results.find import Finding


@dataclass(frozen=True)
class Chosen:
    recipe: Recipe  # a search turns to other tokens if the model copies only those
    experiment: Experiment
    previous: list[Head]
    induction: list[Head]
    by: Literal["search", "circuit", "score"]  # "score": there is no circuit, so the best-scoring
    suppressing: Sequence[Head] = ()

    @property
    def subjects(self) -> Subjects:
        subjects = best_scoring(self.experiment, self.previous, self.induction)
        return replace(subjects, stand_ins=self.by == "score")


def choose(model: Model, recipe: Recipe, saved: Finding | None) -> Chosen:
    if saved is None:
        search = search_members(model, recipe)
        experiment, members, suppressing = search.experiment, search.members, search.suppressing
        recipe, previous, induction = search.recipe, members.previous, members.induction
    else:
        if saved.model.fingerprint != model.description.fingerprint:
            raise HeadsmithError(
                f"--circuit was found in other weights ({saved.model.id}, fingerprint "
                f"{saved.model.fingerprint[:8]}) than those of {model.name} "
                f"({model.description.fingerprint[:8]}). Run find on this model, or drop --circuit."
            )
        prove_weights(model, (probes := recipe.draw()).positions)
        experiment, circuit = run_experiment(model, probes), saved.circuit
        previous, induction, suppressing = (
            model.parse_heads(getattr(circuit, f"{role}_heads"))
            for role in ("previous_token", "induction", "suppressing")
        )
    if previous and induction:
        return Chosen(
            recipe, experiment, previous, induction, "circuit" if saved else "search", suppressing
        )
    best = best_scoring(experiment, previous, induction)
    return Chosen(
        recipe,
        experiment,
        [h for h in best.previous if h not in best.induction],
        best.induction,
        "score",
    )
