"""Parts that several kinds of result share."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from headsmith.handmade.toy import PARTS, Toy
from headsmith.handmade.words import join_vocabulary
from headsmith.probes.pools import COMMON
from headsmith.probes.task import ROLES
from headsmith.results.ablation import Effect
from headsmith.results.base import ModelRecord, ModelResult, ProbeRecord, Result
from headsmith.results.scan import Scored
from headsmith.results.scores import HeadScores
from headsmith.results.text import TextStudy
from headsmith.views.charts import head_map
from headsmith.views.document import (
    Attention,
    Blocks,
    Choice,
    Facts,
    Figure,
    Playground,
    Prose,
    Records,
    Section,
    Table,
)
from headsmith.views.text import Interval, counted, inert, number, spoken

Item = TypeVar("Item")
Maps = dict[str, Mapping[str, Any]]  # by measure, then by head
GROUPS = {
    "induction": "induction heads",
    "previous_token": "previous-token heads",
    "suppressing": "suppressing heads",
    "named": "named heads",
}
_UNITS = {"direct effect": "logits", "rise in loss": "nats", "restores alone": "damage undone"}


def setting(model: ModelRecord, probes: ProbeRecord) -> str:
    tokens = "" if probes.pool == COMMON else f" ({probes.pool})"
    others = len(model.layers_without_heads)
    hybrid = f" ({others} of the layers have none)" if others else ""
    adapter = f", a {model.adapter.kind} adapter on {model.adapter.base}" if model.adapter else ""
    return (
        f"{model.layers} layers × {model.heads} heads{hybrid}, {model.dtype}{adapter}; "
        f"{counted(probes.sequences, probes.kind + ' probe')} of {probes.length} tokens"
        f"{tokens}, seed {probes.seed}"
    )


def thinned(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spread, with the first and the last."""
    return [
        items[n] for n in sorted({round(n * (len(items) - 1) / (most - 1)) for n in range(most)})
    ]


def effect_columns(effect: Effect) -> dict[str, Any]:
    return {"damage": effect.damage, "rise in loss": effect.loss_rise, "accuracy": effect.accuracy}


def score_records(heads: Mapping[str, HeadScores]) -> Records:
    return [
        {"head": head}
        | {spoken(r): Interval(getattr(scores, r), getattr(scores, f"{r}_ci")) for r in ROLES}
        for head, scores in heads.items()
    ]


def maps_of(records: Records, *columns: str) -> Maps:
    return {column: {record["head"]: record[column] for record in records} for column in columns}


def score_maps(result: Scored) -> Maps:
    sources = {"": result.heads} | ({" on the text": result.text.heads} if result.text else {})
    return {
        f"{spoken(role)} score{where}": {head: getattr(s, role) for head, s in heads.items()}
        for where, heads in sources.items()
        for role in reversed(ROLES)
    }


def chance_note(result: Scored) -> Prose:
    chance = (f"{spoken(role)} {number(getattr(result.chance, role))}" for role in ROLES)
    return Prose(f"Intervals are 95%. Even attention scores: {', '.join(chance)}.", "note")


def head_section(
    result: ModelResult, maps: Maps, table: Table, chosen: str, more: Mapping[str, Blocks] = {}
) -> Section:
    """A map of any measure, and under it all that is known of the head that is picked."""
    figures = {}
    for name, cells in maps.items():
        values = {head: getattr(cell, "value", cell) for head, cell in cells.items()}
        if all(value is None for value in values.values()):
            continue
        attention = " score" in name
        unit = "attention" if attention else _UNITS.get(name, name.partition(" on ")[0])
        top = 1 if attention or name == "accuracy" else None
        spec = head_map(values, result.model.layers, result.model.heads, unit, top)
        gaps = " A grey × was not measured." if len(spec["data"]) > 1 else ""
        figures[name] = [Figure(f"map: {name}", spec, f"Each head's {name}.{gaps}", "head")]
    example, panels = getattr(result, "example", None), {}
    for record in table.records:
        head, names = record["head"], list(record)[1:]
        facts = {n: "not measured" if record[n] is None else table.cell(record, n) for n in names}
        pattern = Attention(example, head) if example and head in example.patterns else None
        panels[head] = [Facts(facts), pattern, *more.get(head, ())]
    blocks = [
        chance_note(result) if isinstance(result, Scored) else None,
        Choice("measure", "Show", figures),
        Prose("Click a cell to choose its head.", "note"),
        Choice("head", "Head", panels, chosen),
        table,
    ]
    return Section("heads", "Every head", blocks, brief=False)


def playground_section(playground: Playground) -> Section:
    intro = Prose(
        "The hand-built circuit, live. Type any sequence, step through the heads, and edit them "
        "to see what breaks."
    )
    return Section("playground", "Playground", [intro, playground], brief=False)


def toy_table(toy: Toy) -> Table:
    records = [
        {"head": f"{layer}.{number}", "name": head.name}
        | {part: ", ".join(term.block for term in getattr(head, part)) for part in PARTS}
        for layer, heads in enumerate(toy.layers)
        for number, head in enumerate(heads)
    ]
    return Table("toy", records)


def probe_options(probes: ProbeRecord) -> dict[str, object]:
    tokens = None if probes.pool == COMMON else probes.pool
    return {"probe": probes.kind, "tokens": tokens} | probes.model_dump(
        include={"sequences", "length", "seed"}
    )


def repeat_section(
    result: Result,
    arguments: Sequence[str],
    options: Mapping[str, object],
    notes: Iterable[str] = (),
) -> Section:
    """`options` are named as in Python. Those of the model and of any own data are added here."""
    options, notes, facts = dict(options), list(notes), {}
    if isinstance(result, ModelResult):
        model = result.model
        options.setdefault("revision", model.commit)
        options["dtype"] = None if model.dtype == "float32" else model.dtype
        facts = {
            "Model": model.id,
            "Commit": model.commit or "none",
            "Weights": model.fingerprint,
            "Run in": f"{model.dtype} on {model.device}",
        }
    if isinstance(text := getattr(result, "text", None), TextStudy):
        options |= {"text": text.source, "field": text.field, "window": text.window}
    if prompts := getattr(result, "prompts", None):
        options["prompts"] = prompts.source
    for option, name in result.inputs.items():
        options[option] = name or f"{option.upper()}_FILE"
        if name is None:
            notes.insert(0, f"The {option} came from Python. Save that as {options[option]} first.")
    if isinstance(vocab := options.get("vocab"), list):
        options["vocab"] = join_vocabulary(vocab)
    words = ["headsmith", result.kind]
    for option, value in options.items():
        given = ",".join(map(str, value)) if isinstance(value, list) else value
        if given is not None and given is not False and given != "":
            words += [f"--{option.replace('_', '-')}", *([] if given is True else [str(given)])]
    dashed = any(argument.startswith("-") for argument in arguments)
    words = [*words, "--", *arguments] if dashed else [*words[:2], *arguments, *words[2:]]
    facts["Versions"] = ", ".join(map(" ".join, result.versions.items()))
    blocks = [Prose(" ".join(map(_quoted, words)), "code"), Facts(facts)]
    notes = [note for note in notes if note]
    return Section(
        "repeat", "How to repeat it", [*blocks, *(Prose(n, "note") for n in notes)], False
    )


def _quoted(word: str) -> str:
    """For a shell. A character that the page would not show as it is goes in as its bytes."""
    if inert(word) == word:
        return shlex.quote(word)
    escapes = {"\n": r"\n", "\t": r"\t", "'": r"\'", "\\": r"\\"}
    as_bytes = {c: "".join(rf"\x{b:02x}" for b in c.encode()) for c in word if inert(c) != c}
    return f"$'{word.translate(str.maketrans(as_bytes | escapes))}'"
