"""The heads on the user's own prompts."""

from headsmith.results.base import ModelRecord
from headsmith.results.circuit import Circuit
from headsmith.results.prompts import PromptEffect, PromptStudy
from headsmith.views import prompts as words
from headsmith.views.figures.circuit import effects, head_map
from headsmith.views.page import common
from headsmith.views.page.blocks import Element, Figure, Prose, Section, Table


def _record(name: str, effect: PromptEffect) -> dict[str, object]:
    return {
        "removed": name,
        **common.columns("change", effect.change),
        **common.columns("share lost", effect.share),
        **common.columns("accuracy", effect.accuracy),
    }


def prompt_sections(
    study: PromptStudy | None,
    model: ModelRecord,
    circuit: Circuit | None = None,
    zero: bool = False,
) -> list[Section]:
    if study is None:
        return []
    blocks: list[Element] = [Prose(words.answer(study), style="answer")] if circuit else []
    blocks.append(Prose(words.extent(study)))
    unit = f"change in the {words.METRICS[study.metric]}"
    ranked = [study.details[name] for name in study.largest(len(study.details))]
    if ranked:
        largest = {words.label(effect, circuit): effect.change for effect in ranked[:20]}
        blocks += [
            Prose(words.method(study, zero), style="note"),
            Figure(
                "prompt effects",
                effects(largest, "change, nats"),
                f"The {unit}: the largest effects, with 95% intervals over prompts.",
            ),
        ]
    if len(ranked) == model.layers * model.heads:
        spec = head_map(study.changes, model.layers, model.heads, None)
        blocks.append(Figure("prompt map", spec, f"The {unit} when each head is removed."))
    records = [_record(words.label(effect, circuit), effect) for effect in ranked]
    controls = [_record(", ".join(control.heads), control) for control in study.controls]
    cases = [{"which": kind, **dict(case)} for kind, case in words.cases(study)]
    blocks += [
        Table("prompt effects", records, folded="Every effect" if len(records) > 20 else ""),
        Table("prompt controls", controls, folded="Each control"),
        Table("prompts", cases),
    ]
    return [Section("prompts", "On your prompts", blocks)]
