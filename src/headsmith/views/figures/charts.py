"""The few kinds of chart that every figure is made from."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headsmith.views.text import legible

Spec = dict[str, Any]
# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#8A939E",
)
COLOURS = (BLUE, ORANGE, GREEN, RED, PINK, SKY)
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "cross")
_MIDDLE = "#F4F4F2"
_RISING = [[0, _MIDDLE], [0.5, "#6BAED6"], [1, "#08306B"]]
_SIGNED = [[0, "#8C3A00"], [0.25, "#F0B070"], [0.5, _MIDDLE], [0.75, "#6BAED6"], [1, "#08306B"]]
# Plotly reads tags in labels, $…$ as TeX where MathJax is loaded, and %{…} in hover templates.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "%": "&#37;"})


def label(text: str) -> str:
    return legible(text).translate(_ENTITIES)


def categories(names: Iterable[str]) -> list[str]:
    """Labels that stay distinct, since Plotly merges equal ones."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in map(label, names):
        distinct.append(name + "\u200b" * seen[name])
        seen[name] += 1
    return distinct


def axis(title: str, **more: Any) -> Spec:
    return {
        "title": {"text": label(title) if title else "", "standoff": 6},
        "automargin": True,
        "fixedrange": True,
        **more,
    }


def named_axis(title: str, **more: Any) -> Spec:
    """Its labels are never read as numbers, so heads 7.1 and 7.10 stay apart."""
    return axis(title, type="category", showgrid=False, **more)


def chart(
    data: Sequence[Spec], x: Spec, y: Spec, height: int = 320, title: str = "", **layout: Any
) -> Spec:
    legend = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"}
    return {
        "data": list(data),
        "layout": {
            "height": height,
            "xaxis": x,
            "yaxis": y,
            "title": {"text": label(title) if title else "", "font": {"size": 15}, "x": 0.5},
            "font": {"family": "system-ui, sans-serif", "size": 12},
            "margin": {"l": 8, "r": 8, "t": 36, "b": 8},
            "legend": legend,
            **layout,
        },
    }


def heatmap(
    values: Sequence[Sequence[float | None]],
    rows: Sequence[str],
    columns: Sequence[str],
    titles: tuple[str, str],
    title: str = "",
    top: float | None = None,
    height: int = 400,
    **trace: Any,
) -> Spec:
    """With no `top`, the scale is signed and fits the values. `titles` are of rows and columns."""
    limit = top or max((abs(v) for row in values for v in row if v is not None), default=0) or 1
    cells = {
        "type": "heatmap",
        "z": [list(row) for row in values],
        "x": categories(columns),
        "y": categories(rows),
        "zmin": 0 if top else -limit,
        "zmax": limit,
        "colorscale": _RISING if top else _SIGNED,
        "colorbar": {"thickness": 10, "outlinewidth": 0},
        "hoverongaps": False,
        "hovertemplate": "%{y}, %{x}: %{z:.3f}<extra></extra>",
        **trace,
    }
    many: Spec = {"nticks": 16, "tickfont": {"size": 10}}
    x = named_axis(titles[1], **many | {"tickangle": -90} if len(columns) > 32 else {})
    y = named_axis(titles[0], autorange="reversed", **many if len(rows) > 32 else {})
    return chart([cells], x, y, height, title)


def line(
    name: str, x: Sequence[Any], y: Sequence[float | None], index: int | None, **more: Any
) -> Spec:
    """Series `index` has its own colour and marker; with none it is a grey guide."""
    trace: Spec = {"type": "scatter", "name": label(name), "x": list(x), "y": list(y)}
    if index is None:
        return (
            trace | {"mode": "lines", "line": {"color": GREY, "dash": "dot", "width": 1.5}} | more
        )
    style = {"color": COLOURS[index % len(COLOURS)]}
    marker = {**style, "symbol": _SYMBOLS[index % len(_SYMBOLS)], "size": 6}
    return trace | {"mode": "lines+markers", "line": style, "marker": marker} | more


def errors(half_widths: Iterable[float | None]) -> Spec:
    return {
        "type": "data",
        "array": [half or 0 for half in half_widths],
        "thickness": 1.2,
        "width": 3,
    }


def bars(
    series: Mapping[str, Sequence[float | None]],
    names: Sequence[str],
    x: str,
    y: str,
    height: int = 320,
) -> Spec:
    data = [
        {
            "type": "bar",
            "name": label(name),
            "x": categories(names),
            "y": list(values),
            "marker": {"color": COLOURS[n % len(COLOURS)]},
        }
        for n, (name, values) in enumerate(series.items())
    ]
    return chart(data, named_axis(x), axis(y), height, showlegend=len(series) > 1)
