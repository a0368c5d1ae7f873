"""Sections that several kinds of page share."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headsmith.probes.task import ROLES
from headsmith.results.ablation import Effect
from headsmith.results.base import Estimate, ModelResult, ProbeRecord, Result
from headsmith.results.scan import Scored
from headsmith.results.scores import HeadScores
from headsmith.results.text import TextStudy
from headsmith.views.figures.circuit import head_map
from headsmith.views.page.blocks import (
    Choice,
    Element,
    Facts,
    Figure,
    Playground,
    Prose,
    Records,
    Section,
    Table,
)
from headsmith.views.text import listed, number, with_error

# Values by head, and the top of their scale; with none, the scale is signed.
Measure = tuple[Mapping[str, float | None], float | None]


def spoken(role: str) -> str:
    return role.replace("_", " ")


def columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    return {
        name: estimate.value if estimate else None,
        f"{name} ±": estimate.half_width if estimate else None,
    }


def effect_columns(effect: Effect) -> dict[str, float | None]:
    return (
        columns("damage", effect.damage)
        | columns("rise in loss", effect.loss_rise)
        | columns("accuracy", effect.accuracy)
    )


def score_records(heads: Mapping[str, HeadScores]) -> Records:
    return [
        {"head": head}
        | {
            spoken(role) + end: getattr(scores, role + ci)
            for role in ROLES
            for end, ci in (("", ""), (" ±", "_ci"))
        }
        for head, scores in heads.items()
    ]


def score_measures(result: Scored) -> dict[str, Measure]:
    sources = {"score": result.heads} | (
        {"score on the text": result.text.heads} if result.text else {}
    )
    return {
        f"{spoken(role)} {where}": (
            {head: getattr(scores, role) for head, scores in heads.items()},
            1,
        )
        for where, heads in sources.items()
        for role in reversed(ROLES)
    }


def head_section(
    result: ModelResult,
    measures: Mapping[str, Measure],
    records: Records,
    chosen: str,
    extras: Mapping[str, Sequence[Element]] | None = None,
    note: str = "",
) -> Section:
    """A map of any measure, and under it the figures of the head that is picked."""
    shape = result.model.layers, result.model.heads
    caption = "Click a cell to choose that head. A blank cell was not measured."
    maps = {
        name: [
            Figure(
                f"map: {name}",
                head_map(values, *shape, top),
                f"{name.capitalize()}. {caption}",
                "head",
            )
        ]
        for name, (values, top) in measures.items()
    }
    panels = {
        r["head"]: [Facts(list(_facts(r))), *(extras or {}).get(r["head"], ())] for r in records
    }
    blocks = [
        *([Prose(note, style="note")] if note else []),
        Choice("measure", "Show", {**maps}),
        Choice("head", "Head", {**panels}, chosen),
        Table("heads", records, folded="Every head, as a table"),
    ]
    return Section("heads", "Every head", blocks)


def _facts(record: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
    for name, value in record.items():
        if name != "head" and not name.endswith(" ±") and value is not None:
            yield (
                name,
                with_error(value, record.get(f"{name} ±"))
                if isinstance(value, float)
                else str(value),
            )


def chance_note(result: Scored) -> str:
    chance = ", ".join(
        f"{spoken(role)} {number(getattr(result.chance, role))}" for role in reversed(ROLES)
    )
    return (
        f"A score is the mean attention on the expected key: 1 is perfect, and chance is {chance}."
    )


def reach_warning(layers: Sequence[int]) -> list[Element]:
    text = f"The repeat is out of reach of the sliding window in layers {listed(map(str, layers))}."
    return [Prose(text, style="warning")] if layers else []


def playground_section(playground: Playground) -> Section:
    intro = Prose(
        "The hand-built circuit, live. Type any sequence, step through the layers, and turn "
        "the gains down to see it fail."
    )
    return Section("playground", "Playground", [intro, playground])


def model_options(
    result: ModelResult, probes: ProbeRecord | None, text: TextStudy | None = None
) -> list[object]:
    model = result.model
    options: list[object] = ["--revision", model.commit] if model.commit else []
    options += ["--dtype", model.dtype] if model.dtype != "float32" else []
    if probes:
        options += ["--probe", probes.kind, "--sequences", probes.sequences]
        options += ["--length", probes.length, "--seed", probes.seed]
    if text:
        options += as_options({"text": text.source, "field": text.field, "window": text.window})
    return options


def repeat_section(
    result: Result, arguments: Iterable[object], notes: Sequence[str] = ()
) -> Section:
    facts = []
    if isinstance(result, ModelResult):
        model = result.model
        facts = [
            ("Model", model.id),
            ("Commit", model.commit or "none"),
            ("Weights", model.fingerprint),
            ("Run in", f"{model.dtype} on {model.device}"),
        ]
    facts.append(
        ("Versions", ", ".join(f"{name} {version}" for name, version in result.versions.items()))
    )
    command = Prose(shlex.join(["headsmith", result.kind, *map(str, arguments)]), style="code")
    return Section(
        "repeat",
        "How to repeat it",
        [command, Facts(facts), *(Prose(note, style="note") for note in notes)],
    )


def as_options(options: Mapping[str, object]) -> list[object]:
    """A function's keyword arguments as the command's options."""
    given = {
        name: ",".join(map(str, v)) if isinstance(v, list) else v for name, v in options.items()
    }
    return [
        part
        for name, v in given.items()
        if v not in (None, "")
        for part in (f"--{name.replace('_', '-')}", v)
    ]
