"""Remove heads and measure what changes."""

from collections.abc import Sequence

from headsmith.analysis.interventions import without
from headsmith.analysis.lab import Lab, Outcome
from headsmith.analysis.scan import copying, measured
from headsmith.analysis.statistics import clearly_positive, estimate, ratio, share
from headsmith.analysis.text.study import Removal, study
from headsmith.heads import Head, names_of
from headsmith.models.model import Model
from headsmith.probes.repeats import Purpose, Recipe
from headsmith.probes.windows import Corpus
from headsmith.results.ablation import Ablation, Effect, Method

LEAST_GAP = 0.1  # nats that the repeat must save, for damage to be a share of anything


def has_gap(intact: Outcome, floor: Outcome) -> bool:
    gap = floor.loss - intact.loss
    return gap.mean() >= LEAST_GAP and (len(gap) == 1 or clearly_positive(gap))


def effect_of(changed: Outcome, intact: Outcome, floor: Outcome | None) -> Effect:
    """With no `floor`, damage is left out."""
    rise = changed.loss - intact.loss
    return Effect(
        loss_rise=estimate(rise),
        accuracy=share(changed.accuracy, changed.positions),
        accuracy_change=share(changed.accuracy - intact.accuracy, changed.positions),
        damage=ratio(rise, floor.loss - intact.loss) if floor else None,
    )


def ablate(
    model: Model,
    recipe: Recipe,
    heads: Sequence[Head],
    each: bool,
    method: Method,
    corpus: Corpus | None,
) -> Ablation:
    lab = Lab(model, recipe.draw())
    groups = [[head] for head in heads or lab.heads] if each else [sorted(heads)]
    donors = recipe.draw(Purpose.DONOR) if method == "resample" else None
    outcomes = lab.outcomes(
        [without(group) for group in groups], "Removing heads", donors=donors, zero=method == "zero"
    )
    floor = lab.floor if has_gap(lab.intact, lab.floor) else None
    details = {
        "+".join(names_of(group)): effect_of(outcome, lab.intact, floor)
        for group, outcome in zip(groups, outcomes, strict=True)
    }
    text = None
    if corpus:
        removed = {
            name: Removal(group, "head" if len(group) == 1 else "group")
            for name, group in zip(details, groups, strict=True)
        }
        text = study(lab, corpus, recipe.seed, removed, zero=method == "zero")
    return Ablation(
        **measured(lab, recipe),
        method=method,
        each=each,
        donors=None if donors is None else donors.tokens.tolist(),
        no_repeat=copying(lab.floor),
        effects={name: effect.loss_rise.value for name, effect in details.items()},
        details=details,
        text=text,
    )
