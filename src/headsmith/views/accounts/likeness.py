"""The three matrices and the three blocks: hand-built on the left, trained on the right."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from headsmith.handmade.circuit import default_gains, softmax
from headsmith.handmade.induction import three_matrices
from headsmith.results.find import Finding
from headsmith.results.likeness import Likeness, Shares, Shift, TokenMatrix
from headsmith.results.trace import BLOCK_NAMES
from headsmith.views import charts
from headsmith.views.charts import Spec, axis, chart, share_axis
from headsmith.views.document import (
    Block,
    Blocks,
    Choice,
    Figure,
    Prose,
    Records,
    Row,
    Section,
    Table,
)
from headsmith.views.text import interval, legible, listed, number

_TOGETHER = "all together"
_HAND_BUILT = {
    "shift": "Each position attends to the one before it.",
    "match": "A token's query meets the key made of the same token, and no other.",
    "copy": "The token attended to raises its own logit, and no other.",
}


def likeness_section(finding: Finding, likeness: Likeness) -> Section | None:
    """Only members are drawn. A head that merely scores best would be a picture of noise."""
    circuit = finding.circuit
    parts = (
        (circuit.previous_token_heads, _shift),
        (not likeness.stand_ins, _match),
        (circuit.induction_heads, _copy),
        (not likeness.stand_ins, _blocks),
        (not likeness.stand_ins, _classical),
    )
    blocks = [block for shown, part in parts if shown for block in part(likeness)]
    section = Section(
        "weights", "Hand-built beside trained", blocks, False, ["match", "copy", "raw"]
    )
    return section if blocks else None


def _menu(
    likeness: Likeness, part: str, label: str, trained: Mapping[str, tuple[Sequence[object], str]]
) -> Iterator[Block]:
    """`trained` has an excerpt and a caption for each option."""
    size, tokens = len(next(iter(trained.values()))[0]), likeness.token_labels
    scores = three_matrices(size, default_gains(size, size))[part]
    seen = np.tri(size, dtype=bool) if part == "shift" else True  # no position sees a later one
    spec = charts.matrix(
        part, softmax(np.where(seen, scores, -np.inf)), tokens, f"Hand-built {part}"
    )
    hand_built = Figure(f"{part}: hand-built", spec, _HAND_BUILT[part])
    options: dict[str, list[Block | None]] = {}
    for name, (excerpt, caption) in trained.items():
        shown = _TOGETHER if name == "all" else name
        spec = charts.trained_matrix(part, excerpt, tokens, f"Trained: {shown.replace('>', ' → ')}")
        options[shown] = [Row([hand_built, Figure(f"{part}: {name}", spec, caption)])]
        if part == "shift" and name != "all":
            options[shown] += _shift_details(name, likeness.shifts[name])
    yield from (Prose(part.capitalize(), "heading"), Prose(likeness.answer[part].text))
    yield Choice(part, label, options)


def _shift(likeness: Likeness) -> Iterator[Block]:
    shifts = likeness.shifts
    trained = {
        head: (
            s.excerpt,
            f"From position alone. Shift {number(s.score)}; chance {number(s.chance)}.",
        )
        for head, s in shifts.items()
    }
    if len(trained) > 1:
        mean = np.mean([shift.excerpt for shift in shifts.values()], 0)
        trained["all"] = mean.tolist(), "The mean over these heads."
    records = [
        {"head": head, **dict(likeness.grades.get("shift", {}).get(head, {}))}
        | {"shift": s.score, "real attention one back": s.pattern_score}
        | {"chance": s.chance, "by content": s.by_content}
        for head, s in shifts.items()
    ]
    yield from _menu(likeness, "shift", "Previous-token head", trained)
    yield Table("shift", records, "Shift scores")


def _shift_details(head: str, shift: Shift) -> Blocks:
    offsets, back = range(len(shift.profile)), axis("positions back")
    profile = charts.lines(
        {"real": shift.profile, "position alone": shift.position_profile}, offsets
    )
    parts = charts.lines(
        {"position": shift.position_scores, "content": shift.content_scores}, offsets
    )
    small = {
        "offsets": (chart(profile, back, share_axis("attention"), 280), "Attention by offset."),
        "parts": (
            chart(parts, back, axis("mean score"), 280),
            "The score before softmax, in parts.",
        ),
    }
    if shift.frequencies:
        planes = [p for p in shift.frequencies if abs(p.share) >= 0.005] or shift.frequencies[:1]
        radians, sizes = [p.radians for p in planes], [7 + 22 * abs(p.share) ** 0.5 for p in planes]
        ends = [0, 1.1 * max(radians)]
        data = [
            charts.line("exactly one back", ends, ends, None),
            charts.line(
                "trained", radians, [p.phase for p in planes], 0, mode="markers", size=sizes
            ),
        ]
        spec = chart(data, axis("frequency, radians per position"), axis("phase, radians"), 280)
        small["phases"] = spec, "Rotary planes, sized by how much of the shift they carry."
    sources = listed((f"{e.source} ({e.input} {number(e.weight)})" for e in shift.suppliers), 10)
    return [
        Row([Figure(f"{name}: {head}", *figure) for name, figure in small.items()]),
        Prose(shift.no_frequencies, "note") if shift.no_frequencies else None,
        Prose(f"Its attention one back is supplied by {sources}.", "note")
        if shift.suppliers
        else None,
    ]


def _token_menu(
    likeness: Likeness, part: str, label: str, matrices: Mapping[str, TokenMatrix]
) -> Iterator[Block]:
    which = "drawn at random from" if likeness.excerpt_ids else "with the lowest ids of"
    grades, trained, records = likeness.grades.get(part, {}), {}, []
    rivals = likeness.vocabulary if part == "copy" and likeness.vocabulary else likeness.tokens
    for name, m in matrices.items():
        grade = grades.get(name)
        loudness = likeness.attention.get(name, 1) if part == "copy" else 1
        shape = grade.shape.value if grade else m.effective.share
        caption = (
            f"Each row's softmax, over {len(m.excerpt)} tokens {which} {likeness.tokens}; a dot "
            f"marks a faint row's largest entry. Among {rivals:,} the shape is {number(shape)}."
        )
        trained[name] = np.multiply(m.excerpt, loudness).tolist(), caption
        records.append(
            {"pair" if part == "match" else "head": name}
            | (dict(grade) if grade else {})
            | {"share": m.effective.share, "mean diagonal": m.effective.strength}
            | {"margin": m.effective.margin, "raw share": m.raw.share, "raw margin": m.raw.margin}
        )
    yield from _menu(likeness, part, label, trained)
    yield Table(part, records, f"{part.capitalize()} scores")


def _match(likeness: Likeness) -> Iterator[Block]:
    yield from _token_menu(
        likeness, "match", "Previous-token head > induction head", likeness.matches
    )
    if (unrelated := likeness.unrelated).max is not None:
        sizes = f"{number(unrelated.median)}, and at most {number(unrelated.max)}"
        yield Prose(f"Through unrelated heads the match is {sizes}.", "note")
    if likeness.distance is not None:
        apart = f"{likeness.distance} positions apart, the probes' mean distance"
        yield Prose(f"Query and key are rotated {apart}.", "note")


def _copy(likeness: Likeness) -> Iterator[Block]:
    yield from _token_menu(likeness, "copy", "Induction head", likeness.copies)
    if likeness.attention:
        yield Prose("Each head's copy is scaled by how much it attends to the right key.", "note")
    if len(steps := likeness.copy_curve) > 1:
        among = f"among {likeness.tokens}"
        series: dict[str, charts.Values] = {
            "whole vocabulary": [step.whole_vocabulary for step in steps],
            among: [step.effective.share for step in steps],
            f"raw, {among}": [step.raw.share for step in steps],
        }
        names = [f"+ {step.head}" for step in steps]
        data = charts.lines({name: y for name, y in series.items() if None not in y}, names)
        if likeness.copy_ceiling is not None:
            data.append(
                charts.line("one fitted head", names, [likeness.copy_ceiling] * len(names), None)
            )
        spec = chart(data, charts.named_axis("heads added"), share_axis("shape"))
        yield Figure("copy curve", spec, "The copy's shape as heads are added.")
    if likeness.room and (ceiling := likeness.ceiling):
        yield Prose(likeness.room)
        fit = f"It has {ceiling.size} dimensions, reads layer {ceiling.layer}, and was fitted on "
        fit += f"{len(ceiling.fitted_on):,} other tokens."
        if ceiling.recentred:
            fit += (
                " If inputs keep what these tokens have in common, its shape is "
                f"{interval(ceiling.recentred)}, and that of the trained heads together "
                f"{interval(ceiling.recentred_together)}."
            )
        yield Prose(fit, "note")
    misses = [
        {"raised instead": kind, "share of misses": found.share}
        | {"such as": ", ".join(f"{legible(a)} → {legible(b)}" for a, b in found.examples)}
        for kind, found in likeness.misses.items()
    ]
    yield Table("misses", misses)


def _shares(table: Mapping[str, Shares], title: str) -> Spec:
    columns = [*BLOCK_NAMES, "elsewhere"]
    values = [[round(row[c], 3) if c in row else None for c in columns] for row in table.values()]
    names, height = [BLOCK_NAMES.get(name, name) for name in columns], 70 + 42 * len(table)
    style = {"texttemplate": "%{z:.2f}", "showscale": False, "xgap": 2, "ygap": 2}
    return charts.heatmap(values, list(table), names, ("", "", "share"), 1, height, title, **style)


def _blocks(likeness: Likeness) -> Iterator[Block]:
    found, options = likeness.blocks, {}
    for role, heads in (("previous_token", likeness.shift), ("induction", likeness.copy)):
        kind = role.replace("_", "-")
        spec = _shares(found.toy[role], f"Hand-built {kind} head")
        toy = Figure(f"blocks: hand-built {kind}", spec, "Each matrix touches one block.")
        tables = {f"{head} ({kind})": found.tables[head] for head in heads}
        if len(each := list(tables.values())) > 1:
            tables[f"{kind} heads together"] = {
                W: {block: float(np.mean([t[W][block] for t in each])) for block in shares}
                for W, shares in each[0].items()
            }
        for name, table in tables.items():
            spec = _shares({**table, "chance": found.chance}, f"Trained: {name}")
            trained = Figure(f"blocks: {name}", spec, "Shares of each matrix's squared weight.")
            options[name] = [Row([toy, trained])]
    sizes = [
        {"block": BLOCK_NAMES[name], "dimensions": b.dimensions, "variance explained": b.explained}
        | {"read correctly": b.accuracy, "chance": b.chance}
        for name, b in found.blocks.items()
    ]
    overlaps = [
        {"blocks": " and ".join(BLOCK_NAMES[name] for name in o.blocks)}
        | {"smallest angle": round(o.smallest_angle), "overlap": o.overlap, "chance": o.chance}
        for o in found.overlaps
    ]
    every: Records = [
        {"head": head, "matrix": W, **row}
        for head, table in found.tables.items()
        for W, row in table.items()
    ]
    yield Prose("The three blocks", "heading")
    yield Prose(
        f"A block is the set of directions, of the {found.width} entering layer {found.layer}, in "
        "which the token, its predecessor or the position explains most of the variance. "
        f"{found.no_positions or ''}"
    )
    yield Choice("blocks", "Head", options)
    yield Row([Table("blocks", sizes, digits=3), Table("overlaps", overlaps)])
    yield Table("block shares", every, "Every head's shares")


def _classical(likeness: Likeness) -> Iterator[Block]:
    heads = [
        {"head": head, "on the start token": share, "chance": likeness.resting_chance}
        | {"OV eigenvalue positivity": likeness.eigenvalue_positivity[head]}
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
    yield Prose("The resting place, and the classical scores", "heading")
    yield Prose("Where each head attends when nothing matches; and K-, Q- and V-composition.")
    yield Row([Table("resting", heads), Table("composition", pairs, digits=3)])
