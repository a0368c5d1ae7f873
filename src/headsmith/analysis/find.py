"""The main job: search for the circuit, then compare its weights with the hand-built ones."""

from collections.abc import Sequence
from dataclasses import replace

from headsmith.analysis.likeness.compare import compare
from headsmith.analysis.patterns import example
from headsmith.analysis.scan import copying, scored
from headsmith.analysis.search.search import Search
from headsmith.analysis.text.study import Removal, study
from headsmith.heads import Head, names_of, read_heads
from headsmith.models.model import Model
from headsmith.probes.repeats import Recipe
from headsmith.probes.windows import Corpus
from headsmith.results.find import Finding

_EXAMPLE_LENGTH = 10


def find(
    model: Model,
    recipe: Recipe,
    previous: Sequence[Head],
    induction: Sequence[Head],
    corpus: Corpus | None,
) -> Finding:
    state = Search.begin(model, recipe, previous, induction)
    state.survey()
    circuit = state.conclude()
    subjects = state.subjects()
    likeness, matrices = compare(state.lab, recipe.seed, subjects)
    shown = {*subjects.previous, *subjects.induction}
    shown |= {head for head, evidence in state.dossier.items() if evidence.role != "none"}
    short = replace(
        recipe, length=min(recipe.length, _EXAMPLE_LENGTH), fillers=min(recipe.fillers, 3)
    )
    finding = Finding(
        **scored(state.lab, recipe),
        circuit=circuit,
        no_repeat=copying(state.lab.floor),
        confirmation=state.trial.describe() if state.trial else None,
        evidence={str(head): evidence for head, evidence in state.dossier.items()},
        proof=state.proof,
        paths=state.paths(),
        not_tested=names_of(state.untested()),
        limits=state.limits(),
        likeness=likeness,
        text=study(state.lab, corpus, recipe.seed, _removals(state)) if corpus else None,
        example=example(model, short.draw(count=1).tokens[0].tolist(), sorted(shown)),
    )
    finding._matrices = matrices
    return finding


def _removals(search: Search) -> dict[str, Removal]:
    """On text: each group, the induction heads' controls, and each member alone."""
    removed = {
        f"{role.replace('_', '-')} heads": Removal(heads, "group")
        for role, heads in search.groups.items()
    }
    group = search.proof.necessity.get("induction") if search.proof else None
    for number, control in enumerate(group.controls if group else [], start=1):
        removed[f"control {number}"] = Removal(read_heads(control.heads), "control")
    return removed | {
        str(h): Removal([h], "head") for heads in search.groups.values() for h in heads
    }
