"""Write hand-built weights over learned ones, tune their few numbers, and judge on other data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from headsmith.analysis.choosing import Chosen
from headsmith.errors import HeadsmithError
from headsmith.heads import Head, names_of
from headsmith.making.grafting.control import against_control, curve_of
from headsmith.making.grafting.editor import HeadEditor
from headsmith.making.grafting.material import gather
from headsmith.making.grafting.parts import Builder
from headsmith.making.grafting.tuning import tune
from headsmith.models.assembling import save_checkpoint
from headsmith.models.checks import require_weights
from headsmith.models.copies import private_copy
from headsmith.models.model import Model
from headsmith.probes.documents import TextSource
from headsmith.results.base import versions_of
from headsmith.results.graft import Graft, HeadSetting, Part, Standing, Trial

_USED = 0.85  # of the allowed rise in prose loss; the rest is spare, since other prose will differ


def graft(
    chosen: Chosen,
    part: Part,
    named: list[Head],
    prose: TextSource | None,
    allow: float | None,
    out: Path,
) -> Graft:
    source, recipe = chosen.experiment.model, chosen.recipe
    if chosen.by == "score":
        raise HeadsmithError(
            f"{source.name} has no induction circuit of two heads to replace. `find` says what "
            "it has."
        )
    require_weights(source, "A graft")
    material = gather(source, recipe, prose)
    previous = chosen.previous[:1] if part in ("shift", "both") else []
    induction = {"shift": [], "toy": chosen.induction}.get(part, named or chosen.induction)
    wiped = HeadEditor(source, [*previous, *induction])
    for head in (*previous, *induction):
        wiped.wipe(head)

    builder = Builder(chosen, material)
    lines, editor = builder.build(part, named), builder.editor
    tuning = _tuned(builder, lines, wiped.model, allow) if lines else {}
    grafted = curve_of(editor.model, builder.induction or previous, material)
    trained = curve_of(source, induction or previous, material, grafted[1])
    network = private_copy(editor.model.network, source.name, None, torch.device("cpu"))
    save_checkpoint(network, source.vocabulary.tokenizer, out, torch.float32)
    sharing = {
        str(head): names_of(others)
        for head in (*builder.shifts, *builder.induction)
        if (others := editor.sharers(head))
    }
    return Graft(
        versions=versions_of(),
        model=source.description,
        out=str(out),
        fingerprint=editor.model.description.fingerprint,
        part=part,
        allow=allow,
        previous_token_heads=names_of(builder.shifts or (chosen.previous if part == "toy" else [])),
        induction_heads=names_of(builder.induction),
        removed=names_of(builder.removed),
        kept_keys={} if part == "copy" else sharing,
        kept_values=sharing if part == "copy" else {},
        shift={str(head): score for head, score in builder.shifts.items()},
        original=trained[1].standing,
        wiped=replace(material.report, others={}).scores(wiped.model).standing,
        grafted=grafted[1].standing,
        control=against_control(trained, grafted),
        search_sequences=recipe.sequences,
        probes=material.recipe.describe(material.report.probes),
        prose=material.prose_name,
        field=prose.field if prose else None,
        prose_tokens=int(material.report.sizes.sum()),
        notes=[*material.notes, *builder.notes],
        **tuning,
    )


def _tuned(
    builder: Builder, lines: list[list[HeadSetting]], wiped: Model, allow: float | None
) -> dict[str, Any]:
    """Leaves the best setting written, and returns the fields that tell of the search."""
    model, heads, tuning = builder.editor.model, builder.induction, builder.material.tuning
    original = tuning.scores(builder.source)
    rise = tuning.scores(wiped).rise_over(original).value if allow is None else allow
    limit = original.standing.prose_loss.value + min(rise, _USED * rise)
    quick = tuning.resuming_at(model, min(heads).layer - 1)

    def measure(setting: HeadSetting) -> Standing:
        builder.write(setting)
        return quick.scores(model).standing

    trials, best = tune(lines, measure, limit)
    builder.write(trials[best][0])
    if trials[best][1].prose_loss.value > limit:
        builder.notes.append(
            "No setting kept prose within the limit, so this is the one that hurts it least."
        )
    return {
        "curve": [
            Trial(settings=dict.fromkeys(names_of(heads), setting), standing=standing)
            for setting, standing in trials
        ],
        "chosen": best,
        "tuning_original": original.standing,
        "prose_limit": limit,
    }
