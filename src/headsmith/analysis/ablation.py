"""Remove heads, or turn them up or down, and measure what changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from headsmith.analysis.effects import effect_of, has_gap
from headsmith.analysis.engine import Removal, means_over
from headsmith.analysis.experiment import Experiment, run_experiment
from headsmith.analysis.prompting import prompt_baseline, prompt_means, study_prompts
from headsmith.analysis.scan import copying, measured
from headsmith.analysis.text.study import study_text, text_means
from headsmith.errors import HeadsmithError
from headsmith.heads import Head, group_name, parse_head
from headsmith.models.editing import require_place_for_means, save_edited
from headsmith.models.intervention import Baseline, without
from headsmith.models.model import Model
from headsmith.probes.prompts import Prompts
from headsmith.probes.repeats import Purpose, Recipe, Settings
from headsmith.probes.windows import Corpus
from headsmith.results.ablation import Ablation, Borrowed, Method, SavedModel
from headsmith.results.find import Finding

_BESIDE_PROMPTS = 48  # of a sweep for the prompts' sake, the heads that also go on the probes


@dataclass(frozen=True, kw_only=True)
class AblationRequest:
    heads: Sequence[Head]
    each: bool
    method: Method
    scale: float
    circuit: Finding | None
    out: Path | None


def heads_of(found: Finding, model: Model, each: bool) -> list[Head]:
    """The induction heads; or, to be removed one at a time, every member."""
    there, here = found.model, model.description
    wide = found.likeness.blocks.width if found.likeness else there.width
    shapes = [
        f"{record.family}, {record.layers} layers × {record.heads} heads, width {width}"
        for record, width in ((there, wide), (here, model.width))
    ]
    if shapes[0] != shapes[1]:
        raise HeadsmithError(
            f"--circuit was found in {there.id} ({shapes[0]}), of which {here.id} ({shapes[1]}) "
            "cannot be a fine-tune. Run find on this model."
        )
    circuit = found.circuit
    if not circuit.induction_heads or not {*circuit.induction_heads} <= {*found.heads}:
        raise HeadsmithError("--circuit has no induction heads. Name the heads yourself.")
    names = [*circuit.induction_heads, *(circuit.previous_token_heads if each else ())]
    return model.parse_heads(names)


def ablate(
    model: Model,
    recipe: Recipe,
    request: AblationRequest,
    corpus: Corpus | None,
    prompts: Prompts | None,
) -> Ablation:
    heads, scale, zero = request.heads, request.scale, request.method == "zero"
    if request.out and not zero:
        require_place_for_means(model)
    experiment = run_experiment(model, recipe.draw())
    groups = [[head] for head in heads or experiment.heads] if request.each else [sorted(heads)]
    removed = {group_name(g): Removal(g, "head" if len(g) == 1 else "group") for g in groups}
    means: dict[str, Baseline] = {"probes": experiment.means.z}
    on_text = on_prompts = saved = None
    if corpus:
        means["text"] = None if zero else text_means(model, corpus).z
        on_text = study_text(experiment, corpus, recipe, removed, means["text"], scale)
    if prompts:
        means["prompts"] = None if zero else prompt_baseline(model, prompts)
        subject = groups[0] if len(groups) == 1 else []
        on_prompts = study_prompts(
            model, prompts, removed.values(), means["prompts"], subject, scale
        )
        if not heads:
            largest = on_prompts.largest(_BESIDE_PROMPTS)
            removed = {name: removal for name, removal in removed.items() if name in largest}
        if request.out and not zero:  # a checkpoint cannot hold a corrupted run
            means["prompts"] = means["prompts"] or prompt_means(model, prompts).z
    donors = recipe.draw(Purpose.DONOR) if request.method == "resample" else None
    changes = [without(removal.heads, scale) for removal in removed.values()]
    outcomes = experiment.outcomes(changes, "Removing heads", donors=donors, zero=zero)
    floor = experiment.floor if has_gap(experiment.intact, experiment.floor) else None
    details = {
        name: effect_of(outcome, experiment.intact, floor)
        for name, outcome in zip(removed, outcomes, strict=True)
    }
    if request.out:
        over = list(means)[-1]  # the user's own data, if there is any
        fingerprint = save_edited(model, changes[0], None if zero else means[over], request.out)
        saved = SavedModel.model_validate(
            {
                "out": str(request.out),
                "fingerprint": fingerprint,
                "means_over": None if zero else over,
            }
        )
    return Ablation(
        **measured(experiment, recipe),
        method=request.method,
        each=request.each,
        scale=scale,
        donors=None if donors is None else donors.tokens.tolist(),
        no_repeat=copying(experiment.floor),
        effects={name: effect.loss_rise.value for name, effect in details.items()},
        details=details,
        text=on_text,
        prompts=on_prompts,
        circuit=_borrowed(request.circuit, experiment) if request.circuit else None,
        saved=saved,
    )


def _borrowed(found: Finding, experiment: Experiment) -> Borrowed:
    names = found.circuit.induction_heads
    return Borrowed(
        model=found.model,
        fine_tune=found.model.fingerprint != experiment.model.description.fingerprint,
        induction_there=fmean([found.heads[name].induction for name in names]),
        induction_here=fmean([experiment.score("induction", parse_head(n)) for n in names]),
    )


def head_means(
    model: Model, settings: Settings, corpus: Corpus | None, prompts: Prompts | None
) -> dict[str, np.ndarray]:
    if corpus:
        means = text_means(model, corpus)
    elif prompts:
        means = prompt_means(model, prompts)
    else:
        probes = settings.fitted(model.vocabulary, model.context).draw()
        means = means_over(model, (probes[rows].task() for rows in model.batches(probes.tokens)))
    return {
        str(Head(layer, number)): mean
        for layer, z in means.z.items()
        for number, mean in enumerate(z.cpu().numpy())
    }
