"""A scan, and the effects of removing heads."""

from collections.abc import Iterator

from headsmith.results.ablation import Ablation
from headsmith.results.scan import Scan
from headsmith.views.accounts import shared
from headsmith.views.accounts.own_data import prompt_section, text_section
from headsmith.views.charts import bars
from headsmith.views.document import Document, Figure, Prose, Section, Table
from headsmith.views.text import interval, number

_BEST = {"induction": 6, "previous_token": 3, "duplicate_token": 3}
_REPLACED_BY = {"mean": "their mean", "resample": "what they do on other probes", "zero": "zero"}


def of_scan(scan: Scan) -> Document:
    records, (low, high) = shared.score_records(scan.heads), scan.copying.loss_range
    best = {head: scan.heads[head] for role, n in _BEST.items() for head in scan.top(role, n)}
    answer = [
        Prose(
            f"Copy accuracy is {interval(scan.copying.accuracy)}, and the loss "
            f"{interval(scan.copying.loss)} nats ({number(low)} to {number(high)} by sequence).",
            "answer",
        ),
        Prose(f"The best {len(best)} of {len(records)} heads:"),
        Table("best heads", shared.score_records(best)),
        shared.chance_note(scan),
        Prose("A pattern is only a hint. headsmith find tests what the heads do.", "note"),
    ]
    every = Table("heads", records, "Every head, as a table")
    sections = [
        Section("answer", "The best scores", answer, terms=["copy accuracy"]),
        shared.head_section(scan, shared.score_maps(scan), every, scan.top()[0]),
        text_section(scan.text),
        shared.repeat_section(scan, [scan.model.id], shared.probe_options(scan.probes)),
    ]
    model = scan.model
    return Document(
        f"The heads of {model.id}", model.id, shared.setting(model, scan.probes), sections
    )


def of_ablation(ablation: Ablation) -> Document:
    model, details, prompts = ablation.model, ablation.details, ablation.prompts
    records = {name: {"head": name, **shared.effect_columns(e)} for name, e in details.items()}
    largest, table = (
        ablation.largest(20),
        Table("heads", [*records.values()], "Every head, as a table"),
    )
    brief = [records[name] for name in largest[: 4 if prompts or ablation.text else 15]]
    rises = bars(
        {"": [details[h].loss_rise for h in largest]}, largest, "removed", "rise in loss, nats"
    )
    answer = [
        *map(Prose, _removal(ablation)),
        Figure("effects", rises, "The largest effects on the probes, with 95% intervals."),
        Table("effects", table.records, "Every effect" if len(records) > 8 else "", brief=brief),
    ]
    maps = shared.maps_of(table.records, "rise in loss", "damage", "accuracy")
    swept = ablation.each and len((prompts or ablation).details) == model.head_count
    named = [] if swept or "circuit" in ablation.inputs else "+".join(details).split("+")
    options = {
        "each": ablation.each,
        "method": ablation.method,
        "scale": ablation.scale or None,
        "out": ablation.saved and ablation.saved.out,
        **shared.probe_options(ablation.probes),
    }
    sections = [
        Section("answer", "The effects", answer),
        shared.head_section(ablation, maps, table, largest[0]) if ablation.each else None,
        prompt_section(prompts, model, zero=ablation.method == "zero"),
        text_section(ablation.text),
        shared.repeat_section(ablation, [model.id, *named], options),
    ]
    setting = shared.setting(model, ablation.probes)
    return Document(f"Removing heads of {model.id}", model.id, setting, sections)


def _removal(ablation: Ablation) -> Iterator[str]:
    rest, scale, intact = _REPLACED_BY[ablation.method], ablation.scale, ablation.copying
    how = (
        f"Heads are not removed here: their departure from {rest} is multiplied by {scale:g}."
        if scale
        else f"Removed heads output {rest}."
    )
    yield (
        f"{how} Damage is 0 at the intact loss ({number(intact.loss.value)} nats), and 1 at the "
        f"loss with nothing to copy ({number(ablation.no_repeat.loss.value)}). Intact, copy "
        f"accuracy is {interval(intact.accuracy)}."
    )
    if ablation.prompts and len(ablation.prompts.details) > (count := len(ablation.details)):
        yield f"The probes were run for the {count} heads that matter most on the prompts."
    if (found := ablation.circuit) and found.fine_tune:
        yield (
            f"The heads were found in other weights of the same shape ({found.model.id}), so this "
            "model is taken to be a fine-tune of that one. Their mean induction score is "
            f"{number(found.induction_here)} here, and was {number(found.induction_there)} there."
        )
        if found.induction_here < found.induction_there / 2:
            yield "They have lost that pattern, or never had it. Run find on this model."
    if saved := ablation.saved:
        means = f", with the heads' means over the {saved.means_over}" if saved.means_over else ""
        yield f"The edited model is in {saved.out}{means}."
