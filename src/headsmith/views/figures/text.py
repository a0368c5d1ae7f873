"""Curves measured on the user's text."""

from collections.abc import Sequence

import numpy as np

from headsmith.results.text import Curve, TextStudy
from headsmith.views.figures.charts import Spec, axis, chart, line, named_axis
from headsmith.views.text import bucket


def induction(curve: Curve, heads: Sequence[str], measure: str, title: str) -> Spec:
    names = [bucket(start) for start in curve.buckets]
    data = [line(head, names, curve.heads[head], n) for n, head in enumerate(heads)]
    data.append(line("chance", names, curve.chance, None))
    return chart(data, named_axis(measure), axis(f"induction score, {title}", range=[-0.03, 1.03]))


def by_position(study: TextStudy, names: Sequence[str]) -> Spec:
    """Intact, with each of `names` removed, and with each control removed."""
    positions, intact = (
        [bucket(start) for start in study.positions],
        np.array(study.loss.by_position),
    )

    def loss(name: str) -> list[float]:
        return (intact + study.effects[name].rise.by_position).tolist()

    controls = [name for name, effect in study.effects.items() if effect.role == "control"]
    data = [
        line(
            "controls",
            positions,
            loss(name),
            None,
            showlegend=name == controls[0],
            legendgroup="controls",
        )
        for name in controls
    ]
    data.append(line("intact", positions, study.loss.by_position, 0))
    data += [line(f"without {name}", positions, loss(name), n + 1) for n, name in enumerate(names)]
    return chart(data, named_axis("position in the window"), axis("loss, nats"), showlegend=True)
