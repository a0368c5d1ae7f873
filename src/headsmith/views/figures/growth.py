"""Curves over the steps of training."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from headsmith.results.timeline import Crossing
from headsmith.views.figures.charts import GREY, Spec, axis, chart, line

_UNEVEN = 50  # a ratio of gaps between steps beyond which each step gets the same room


def over_steps(
    steps: Sequence[int],
    series: Mapping[str, Sequence[float | None]],
    unit: str,
    mark: Crossing | None = None,
) -> Spec:
    gaps = [later - earlier for earlier, later in pairwise(steps)] or [1]
    uneven = max(gaps) > _UNEVEN * min(gaps)
    places = list(range(len(steps))) if uneven else list(steps)
    every = len(steps) // 8 + 1
    ticks = (
        {"tickvals": places[::every], "ticktext": list(map(str, steps[::every]))} if uneven else {}
    )
    hover = {"text": list(map(str, steps)), "hovertemplate": "step %{text}: %{y:.3f}"}
    data = [
        line(name, places, values, n, **hover) for n, (name, values) in enumerate(series.items())
    ]
    shapes = []
    if mark and mark.after is not None:
        x0, x1 = (places[steps.index(step)] for step in (mark.after, mark.by))
        shapes = [
            {
                "type": "rect",
                "x0": x0,
                "x1": x1,
                "yref": "paper",
                "y0": 0,
                "y1": 1,
                "fillcolor": GREY,
                "opacity": 0.2,
                "line": {"width": 0},
            }
        ]
    x = axis("step (not to scale)" if uneven else "step", **ticks)
    return chart(data, x, axis(unit, rangemode="tozero"), shapes=shapes, showlegend=len(series) > 1)
