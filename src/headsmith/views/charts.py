"""Plotly figures as plain dictionaries, so that a page needs only plotly's JavaScript."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from headsmith.handmade.circuit import softmax
from headsmith.results.base import Estimate
from headsmith.views.text import inert, legible

Spec = dict[str, Any]
Values = Sequence[float | None]
# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = BLUE, ORANGE, GREEN, RED, PINK, SKY = (
    "#0072B2 #E69F00 #009E73 #D55E00 #CC79A7 #56B4E9".split()  # noqa: SIM905
)
GREY, PALE = "#8A939E", "#F4F4F2"
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "cross")
_RISING = [[0, PALE], [0.5, "#6BAED6"], [1, "#08306B"]]
_SIGNED = [[0, "#8C3A00"], [0.25, "#F0B070"], [0.5, PALE], [0.75, "#6BAED6"], [1, "#08306B"]]
# Plotly reads tags in labels, $…$ as TeX where MathJax is loaded, and %{…} in hover templates.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "%": "&#37;"})
_UNEVEN = 50  # a ratio of gaps between steps beyond which each step gets the same room
SAVED_WIDTH = 640


def label(text: str) -> str:
    return legible(text).translate(_ENTITIES) if text else ""


def categories(names: Iterable[str]) -> list[str]:
    """Labels that stay distinct, since Plotly merges equal ones."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in map(label, names):
        distinct.append(name + "\u200b" * seen[name])
        seen[name] += 1
    return distinct


def axis(title: str, **more: Any) -> Spec:
    heading = {"text": label(title), "standoff": 6}
    return {"title": heading, "automargin": True, "fixedrange": True, **more}


def named_axis(title: str, **more: Any) -> Spec:
    """Its labels are never read as numbers, so heads 7.1 and 7.10 stay apart."""
    return axis(title, type="category", showgrid=False, **more)


def share_axis(title: str) -> Spec:
    return axis(title, range=[-0.03, 1.03])


def chart(
    data: Iterable[Spec], x: Spec, y: Spec, height: int = 320, title: str = "", **layout: Any
) -> Spec:
    return {
        "data": list(data),
        "layout": {
            "height": height,
            "xaxis": x,
            "yaxis": y,
            "title": {"text": label(title), "font": {"size": 15}, "x": 0.5},
            "font": {"family": "system-ui, sans-serif", "size": 12},
            "margin": {"l": 8, "r": 8, "t": 36, "b": 8},
            "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
            "dragmode": False,  # or a swipe that starts on a plot would not scroll the page
            **layout,
        },
    }


def standalone(spec: Spec, heading: str, caption: str) -> Spec:
    """The changes to its layout that let a figure be read away from its page."""
    first, rest = (
        [line.translate(_ENTITIES) for line in textwrap.wrap(inert(text), width)]
        for text, width in ((heading, 75), (caption, 90))
    )
    text, room = f"<b>{'<br>'.join(first)}</b><br>{'<br>'.join(rest)}", 16 * len(first + rest)
    place = {"x": 0.01, "xanchor": "left", "y": 1, "yanchor": "top", "pad": {"t": 20}}
    return {
        "title": {"text": text, "font": {"size": 12}, **place},
        "height": spec["layout"]["height"] + room,
        "margin": spec["layout"]["margin"] | {"t": 40 + room},
    }


def heatmap(
    values: Sequence[Values],
    rows: Sequence[str],
    columns: Sequence[str],
    titles: tuple[str, str, str],
    top: float | None = None,
    height: int = 400,
    title: str = "",
    **trace: Any,
) -> Spec:
    """`titles` are of rows, columns and colour. With no `top`, the scale is signed and fits."""
    limit = top or max((abs(v) for row in values for v in row if v is not None), default=0) or 1
    unit = {"text": label(titles[2]), "side": "right"}
    cells = {
        "type": "heatmap",
        "z": [list(row) for row in values],
        "x": categories(columns),
        "y": categories(rows),
        "zmin": 0 if top else -limit,
        "zmax": limit,
        "colorscale": _RISING if top else _SIGNED,
        "colorbar": {"thickness": 10, "outlinewidth": 0, "title": unit},
        "hoverongaps": False,
        "hovertemplate": "%{y}, %{x}: %{z:.3f}<extra></extra>",
        **trace,
    }
    x = named_axis(titles[1], range=[-0.5, len(columns) - 0.5], constrain="domain")
    y = named_axis(titles[0], range=[len(rows) - 0.5, -0.5], constrain="domain")
    if len(rows) > 16 and list(rows) == list(columns):
        many = {"nticks": 16, "tickfont": {"size": 10}}
        x, y = x | many | {"tickangle": -90}, y | many
    return chart([cells], x, y, height, title)


def square(spec: Spec) -> Spec:
    spec["layout"]["yaxis"]["scaleanchor"] = "x"
    return spec


def head_map(
    values: Mapping[str, float | None], layers: int, heads: int, unit: str, top: float | None = None
) -> Spec:
    names = [[f"{layer}.{number}" for layer in range(layers)] for number in range(heads)]
    cells = [[None if (v := values.get(h)) is None else round(v, 4) for h in row] for row in names]
    spec = heatmap(
        cells,
        [str(n) for n in range(heads)],
        [str(n) for n in range(layers)],
        ("head", "layer", unit),
        top=top,
        height=min(620, 120 + 22 * heads),
        customdata=names,
        hovertemplate="head %{customdata}: %{z:.3f}<extra></extra>",
        xgap=1,
        ygap=1,
    )
    if any(None in row for row in cells):
        missing = {
            "z": [[1 if cell is None else None for cell in row] for row in cells],
            "colorscale": [[0, GREY], [1, GREY]],
            "showscale": False,
            "text": [["×" if cell is None else "" for cell in row] for row in cells],
            "texttemplate": "%{text}",
            "hovertemplate": "head %{customdata}: not measured<extra></extra>",
        }
        spec["data"].append(spec["data"][0] | missing)
    return spec


_MATRIX_TITLES = {
    "shift": ("query position", "key position", "attention"),
    "match": ("current token", "token before the key", "attention"),
    "copy": ("token attended to", "token predicted", "probability"),
}


def matrix(part: str, shares: Any, tokens: Sequence[str], title: str, height: int = 440) -> Spec:
    """A shift, match or copy on the one scale that all have: each row's softmax."""
    labels = [str(n) for n in range(len(shares))] if part == "shift" else tokens[: len(shares)]
    values = [[value or 0 for value in row] for row in np.round(shares, 3).tolist()]
    return square(heatmap(values, labels, labels, _MATRIX_TITLES[part], 1, height, title))


def trained_matrix(
    part: str, excerpt: Any, tokens: Sequence[str], title: str, height: int = 440
) -> Spec:
    """A dot marks a faint row's largest entry, so that its shape still shows."""
    if part == "shift":  # it is stored after its softmax
        return matrix(part, excerpt, tokens, title, height)
    weights = softmax(np.array(excerpt))
    spec = matrix(part, weights, tokens, title, height)
    names = spec["data"][0]["x"]
    faint = [n for n, row in enumerate(weights) if row.min() < row.max() < 0.5]
    dots = {"type": "scatter", "mode": "markers", "marker": {"color": RED, "size": 3}}
    places = {"x": [names[weights[n].argmax()] for n in faint], "y": [names[n] for n in faint]}
    spec["data"].append(dots | places | {"hoverinfo": "skip", "showlegend": False})
    return spec


def line(name: str, x: Iterable[Any], y: Iterable[Any], index: int | None, **more: Any) -> Spec:
    """Series `index` has its own colour and marker; with none it is a grey guide."""
    trace: Spec = {"type": "scatter", "name": label(name), "x": list(x), **_heights(y)}
    if index is None:
        return trace | {"mode": "lines", "line": {"color": GREY, "dash": "dot"}} | more
    style = {"color": COLOURS[index % len(COLOURS)]}
    marker = {**style, "symbol": _SYMBOLS[index % len(_SYMBOLS)], "size": more.pop("size", 6)}
    dash = {"dash": "dash"} if index >= len(COLOURS) else {}
    return trace | {"mode": "lines+markers", "line": style | dash, "marker": marker} | more


def lines(series: Mapping[str, Iterable[Any]], x: Sequence[Any], **more: Any) -> list[Spec]:
    return [
        line(name, x, y, None if name == "chance" else index, **more)
        for index, (name, y) in enumerate(series.items())
    ]


def _heights(values: Iterable[Estimate | float | None]) -> Spec:
    values = list(values)
    heights: Spec = {"y": [getattr(value, "value", value) for value in values]}
    if any(halves := [getattr(value, "half_width", 0) or 0 for value in values]):
        heights["error_y"] = {"array": halves, "thickness": 1.2, "width": 3, "color": GREY}
    return heights


def bars(series: Mapping[str, Iterable[Any]], names: Iterable[str], x: str, y: str) -> Spec:
    bar = {"type": "bar", "x": categories(names)}
    data = [
        bar | _heights(values) | {"name": label(name), "marker": {"color": COLOURS[n % 6]}}
        for n, (name, values) in enumerate(series.items())
    ]
    return chart(data, named_axis(x), axis(y), showlegend=len(series) > 1)


def over_steps(
    steps: Sequence[int], series: Mapping[str, Values], unit: str, band: Sequence[int] = ()
) -> Spec:
    gaps = [later - earlier for earlier, later in pairwise(steps)] or [1]
    names, places, x = list(map(str, steps)), list(steps), axis("step")
    if max(gaps) > _UNEVEN * min(gaps):
        places, every = list(range(len(steps))), len(steps) // 8 + 1
        x = axis("step (not to scale)", tickvals=places[::every], ticktext=names[::every])
    data = lines(series, places, text=names, hovertemplate="step %{text}: %{y:.3f}")
    shade = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "fillcolor": GREY, "opacity": 0.2}
    ends = {f"x{n}": places[steps.index(step)] for n, step in enumerate(band)}
    shapes = [shade | ends | {"line": {"width": 0}}] if band else []
    return chart(data, x, axis(unit, rangemode="tozero"), shapes=shapes, showlegend=len(series) > 1)
