"""The circuit's heads for work that needs no proof: from a saved result, or from a quick search."""

from dataclasses import dataclass, replace
from typing import Literal

from headsmith.analysis.experiment import Experiment, run_experiment
from headsmith.analysis.search.search import search_members
from headsmith.analysis.subjects import Subjects, best_scoring
from headsmith.errors import HeadsmithError
from headsmith.heads import Head, parse_heads
from headsmith.models.checks import check_weights
from headsmith.models.model import Model
from headsmith.probes.repeats import Recipe
from headsmith.results.find import Finding


@dataclass(frozen=True)
class Chosen:
    experiment: Experiment
    previous: list[Head]
    induction: list[Head]
    by: Literal["search", "circuit", "score"]  # "score": there is no circuit, so the best-scoring

    @property
    def subjects(self) -> Subjects:
        subjects = best_scoring(self.experiment, self.previous, self.induction)
        return replace(subjects, stand_ins=self.by == "score")


def choose(model: Model, recipe: Recipe, saved: Finding | None) -> Chosen:
    if saved is None:
        search = search_members(model, recipe)
        experiment, previous, induction = (
            search.experiment,
            search.members.previous,
            search.members.induction,
        )
    else:
        if saved.model.fingerprint != model.description.fingerprint:
            raise HeadsmithError(
                f"--circuit was found in other weights ({saved.model.id}, fingerprint "
                f"{saved.model.fingerprint[:8]}) than those of {model.name} "
                f"({model.description.fingerprint[:8]}). Run find on this model, or drop --circuit."
            )
        check_weights(model)
        experiment, circuit = run_experiment(model, recipe.draw()), saved.circuit
        previous, induction = (
            parse_heads(circuit.previous_token_heads, model.layers, model.heads),
            parse_heads(circuit.induction_heads, model.layers, model.heads),
        )
    if previous and induction:
        return Chosen(experiment, previous, induction, "search" if saved is None else "circuit")
    best = best_scoring(experiment, previous, induction)
    return Chosen(
        experiment, [h for h in best.previous if h not in best.induction], best.induction, "score"
    )
