"""The effects of removing heads."""

from headsmith.results.ablation import Ablation
from headsmith.views import summaries
from headsmith.views.figures.circuit import effects
from headsmith.views.page import common
from headsmith.views.page.blocks import Document, Figure, Prose, Records, Section, Table
from headsmith.views.page.prompts import prompt_sections
from headsmith.views.page.text import text_sections
from headsmith.views.text import setting


def document(ablation: Ablation) -> Document:
    details, largest = ablation.details, ablation.largest(20)
    records: Records = [
        {"head": name, **common.effect_columns(effect)} for name, effect in details.items()
    ]
    blocks = [
        *map(Prose, summaries.removal(ablation)),
        *common.reach_warning(ablation.out_of_reach),
        Figure(
            "effects",
            effects({name: details[name].loss_rise for name in largest}, "rise in loss, nats"),
            "The largest effects, with 95% intervals.",
        ),
        Table("effects", records, folded="Every effect" if len(records) > 8 else ""),
    ]
    sections = [Section("answer", "The effects", blocks)]
    if ablation.each:
        measures: dict[str, common.Measure] = {
            name: ({r["head"]: r[name] for r in records}, 1 if name == "accuracy" else None)
            for name in ("rise in loss", "damage", "accuracy")
        }
        sections.append(common.head_section(ablation, measures, records, largest[0]))
    prompts = ablation.prompts
    everything = len((prompts or ablation).details) == ablation.model.layers * ablation.model.heads
    heads = [] if everything else [head for name in details for head in name.split("+")]
    arguments = [
        ablation.model.id,
        *heads,
        *["--each"] * ablation.each,
        "--method",
        ablation.method,
        *common.as_options(
            {
                "scale": ablation.scale or None,
                "prompts": prompts and prompts.source,
                "out": ablation.saved and ablation.saved.out,
            }
        ),
    ]
    sections += prompt_sections(prompts, ablation.model, zero=ablation.method == "zero")
    sections += text_sections(ablation.text)
    sections.append(
        common.repeat_section(
            ablation, [*arguments, *common.model_options(ablation, ablation.probes, ablation.text)]
        )
    )
    return Document(
        f"Removing heads of {ablation.model.id}", setting(ablation.model, ablation.probes), sections
    )
