"""The three matrices and the table of blocks, hand-built and trained."""

from collections.abc import Mapping, Sequence

import numpy as np

from headsmith.results.likeness import CopyStep, Frequency, Shares, Shift, Table
from headsmith.results.trace import BLOCK_NAMES
from headsmith.views.figures.charts import Spec, axis, chart, heatmap, line, named_axis

AXES = {
    "shift": ("query position", "key position"),
    "match": ("current token", "token before the key"),
    "copy": ("token attended to", "logit raised"),
}


def matrix(
    part: str,
    values: Table,
    tokens: Sequence[str],
    title: str,
    top: float | None = None,
    height: int = 440,
) -> Spec:
    labels = [str(n) for n in range(len(values))] if part == "shift" else tokens[: len(values)]
    return heatmap(
        values, labels, labels, AXES[part], title, top=1 if part == "shift" else top, height=height
    )


def twin(part: str, size: int, tokens: Sequence[str]) -> Spec:
    values = np.eye(size, k=-(part == "shift"), dtype=int)
    values[0, 0] = 1  # position 0 has only itself to attend to
    return matrix(part, values.tolist(), tokens, f"Hand-built {part}", top=1)


def profile(shift: Shift) -> Spec:
    offsets = range(len(shift.profile))
    data = [
        line("real", offsets, shift.profile, 0),
        line("position alone", offsets, shift.position_profile, 1),
    ]
    return chart(data, axis("positions back"), axis("attention", range=[-0.03, 1.03]), 280)


def parts(shift: Shift) -> Spec:
    offsets = range(len(shift.profile))
    data = [
        line("position", offsets, shift.position_scores, 1),
        line("content", offsets, shift.content_scores, 2),
    ]
    return chart(data, axis("positions back"), axis("mean score"), 280)


def phases(planes: Sequence[Frequency]) -> Spec:
    carrying = [plane for plane in planes if abs(plane.share) >= 0.005] or list(planes[:1])
    top = 1.1 * max(plane.radians for plane in carrying)
    dots = line(
        "trained", [p.radians for p in carrying], [p.phase for p in carrying], 0, mode="markers"
    )
    dots["marker"]["size"] = [7 + 22 * abs(plane.share) ** 0.5 for plane in carrying]
    dots |= {
        "customdata": [plane.share for plane in carrying],
        "hovertemplate": "share %{customdata:.2f}<extra></extra>",
    }
    data = [line("exactly one back", [0, top], [0, top], None), dots]
    return chart(data, axis("frequency, radians per position"), axis("phase, radians"), 280)


def copy_curve(steps: Sequence[CopyStep], chance: float) -> Spec:
    names = [f"+ {step.head}" for step in steps]
    data = [
        line("effective", names, [step.effective.share for step in steps], 0),
        line("raw", names, [step.raw.share for step in steps], 1),
        line("chance", names, [chance] * len(steps), None),
    ]
    return chart(data, named_axis("heads added"), axis("diagonal share", range=[-0.03, 1.03]), 280)


def block_table(table: Mapping[str, Shares], columns: Sequence[str], title: str) -> Spec:
    values = [
        [round(shares[name], 3) if name in shares else None for name in columns]
        for shares in table.values()
    ]
    names = [BLOCK_NAMES.get(name, name) for name in columns]
    style = {"texttemplate": "%{z:.2f}", "showscale": False, "xgap": 2, "ygap": 2}
    return heatmap(values, list(table), names, ("", ""), title, 1, 70 + 42 * len(table), **style)
