"""The three matrices: hand-built on the left, trained on the right."""

from collections.abc import Mapping, Sequence

import numpy as np

from headsmith.results.likeness import Likeness, Shift, TokenMatrix
from headsmith.views.figures import likeness as figures
from headsmith.views.page.blocks import Choice, Element, Figure, Prose, Records, Row, Section, Table
from headsmith.views.page.subspaces import subspaces
from headsmith.views.text import listed, number

_TOGETHER = "all together"
_TWINS = {
    "shift": "Each position attends to the one before it. Score 1.",
    "match": "A token matches the note of itself and no other. Score 1.",
    "copy": "The token attended to raises its own logit and no other. Score 1.",
}


def likeness_section(likeness: Likeness) -> Section:
    blocks = [
        *_shift(likeness),
        *_match(likeness),
        *_copy(likeness),
        *subspaces(likeness),
        *_classical(likeness),
    ]
    return Section("weights", "Hand-built beside trained", blocks)


def _pair(
    likeness: Likeness,
    part: str,
    name: str,
    values: list[list[float]],
    caption: str,
    twins: dict[str, Figure],
) -> Row:
    labels = likeness.token_labels
    if part not in twins:  # one figure, shown beside every choice
        twins[part] = Figure(
            f"{part}: hand-built", figures.twin(part, len(values), labels), _TWINS[part]
        )
    title = name.replace("all>", "all > ").replace(">", " → ") if name != "all" else _TOGETHER
    trained = Figure(
        f"{part}: {name}", figures.matrix(part, values, labels, f"Trained: {title}"), caption
    )
    return Row([twins[part], trained])


def _shift(likeness: Likeness) -> list[Element]:
    twins: dict[str, Figure] = {}
    options: dict[str, Sequence[Element]] = {}
    for head, shift in likeness.shifts.items():
        caption = (
            f"Attention from position alone. Score {number(shift.score)}; chance "
            f"{number(shift.chance)}."
        )
        options[head] = [
            _pair(likeness, "shift", head, shift.excerpt, caption, twins),
            *_shift_details(head, shift),
        ]
    if len(options) > 1:
        mean = np.mean([shift.excerpt for shift in likeness.shifts.values()], 0).round(3).tolist()
        options[_TOGETHER] = [
            _pair(likeness, "shift", "all", mean, "The mean over these heads.", twins)
        ]
    records = [
        {
            "head": head,
            "shift": s.score,
            "real attention one back": s.pattern_score,
            "chance": s.chance,
            "by content": s.by_content,
        }
        for head, s in likeness.shifts.items()
    ]
    return [
        *_opening(likeness, "shift"),
        Choice("shift", "Previous-token head", options),
        Table("shift", records, folded="Shift scores"),
    ]


def _shift_details(head: str, shift: Shift) -> list[Element]:
    small = [
        Figure(f"offsets: {head}", figures.profile(shift), "Attention by offset."),
        Figure(
            f"parts: {head}",
            figures.parts(shift),
            "The score before softmax, split into position and content.",
        ),
    ]
    if shift.frequencies:
        caption = "Rotary planes, sized by how much of the shift they carry."
        small.append(Figure(f"phases: {head}", figures.phases(shift.frequencies), caption))
    notes = [shift.no_frequencies] if shift.no_frequencies else []
    if shift.suppliers:
        sources = listed(
            (f"{e.source} ({e.input} {number(e.weight)})" for e in shift.suppliers), 10
        )
        notes.append(f"Its attention one back is supplied by {sources}.")
    return [Row(small), *(Prose(note, style="note") for note in notes)]


def _opening(likeness: Likeness, part: str) -> list[Element]:
    return [Prose(part.capitalize(), style="heading"), Prose(likeness.answer[part].text)]


def _token_choice(
    likeness: Likeness, part: str, label: str, matrices: Mapping[str, TokenMatrix]
) -> Choice:
    twins: dict[str, Figure] = {}
    unit = "attention scores" if part == "match" else "logits"
    options: dict[str, Sequence[Element]] = {}
    for name, found in matrices.items():
        caption = (
            f"In {unit}, for the first {len(found.excerpt)} of {likeness.tokens} tokens. Score "
            f"{number(found.effective.share)} (raw {number(found.raw.share)}); chance "
            f"{likeness.chance:.3f}."
        )
        options[_TOGETHER if name == "all" else name] = [
            _pair(likeness, part, name, found.excerpt, caption, twins)
        ]
    return Choice(part, label, options)


def _token_records(key: str, matrices: Mapping[str, TokenMatrix]) -> Records:
    return [
        {
            key: name,
            "share": m.effective.share,
            "strength": m.effective.strength,
            "margin": m.effective.margin,
            "raw share": m.raw.share,
            "raw margin": m.raw.margin,
        }
        for name, m in matrices.items()
    ]


def _match(likeness: Likeness) -> list[Element]:
    notes = ["The score is the share of rows whose largest entry is on the diagonal."]
    if likeness.unrelated.max is not None:
        unrelated = likeness.unrelated
        notes.append(
            f"Through unrelated heads it is {number(unrelated.median)} (at most "
            f"{number(unrelated.max)})."
        )
    if likeness.distance is not None:
        notes.append(
            f"Query and key are rotated {likeness.distance} positions apart, the probes' mean "
            "distance."
        )
    return [
        *_opening(likeness, "match"),
        _token_choice(likeness, "match", "Previous-token head > induction head", likeness.matches),
        Prose(" ".join(notes), style="note"),
        Table("match", _token_records("pair", likeness.matches), folded="Match scores"),
    ]


def _copy(likeness: Likeness) -> list[Element]:
    curve = figures.copy_curve(likeness.copy_curve, likeness.chance)
    caption = (
        "The copy as heads are added. Effective inputs include what earlier layers add; raw ones "
        "are embeddings."
    )
    return [
        *_opening(likeness, "copy"),
        _token_choice(likeness, "copy", "Induction head", likeness.copies),
        *([Figure("copy curve", curve, caption)] if len(likeness.copy_curve) > 1 else []),
        Table("copy", _token_records("head", likeness.copies), folded="Copy scores"),
    ]


def _classical(likeness: Likeness) -> list[Element]:
    heads = [
        {
            "head": head,
            "on the start token": share,
            "chance": likeness.resting_chance,
            "OV eigenvalue positivity": likeness.eigenvalue_positivity[head],
        }
        for head, share in likeness.resting.items()
    ]
    pairs = [
        {
            "pair": pair,
            "K": c.key,
            "Q": c.query,
            "V": c.value,
            "random": likeness.composition_chance,
        }
        for pair, c in likeness.composition.items()
    ]
    return [
        Prose("The resting place, and the classical scores", style="heading"),
        Prose(
            "Where each head's attention goes when nothing matches; and K-, Q- and V-composition."
        ),
        Row([Table("resting", heads), Table("composition", pairs, digits=3)]),
    ]
