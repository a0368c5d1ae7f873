"""The circuit as a diagram, and the figures of its proof."""

from collections.abc import Mapping

from headsmith.results.ablation import Effect
from headsmith.results.base import Estimate
from headsmith.results.circuit import Edge, Necessity
from headsmith.results.find import Finding
from headsmith.views.figures import charts
from headsmith.views.figures.charts import Spec, axis, chart, errors, line, named_axis
from headsmith.views.lessons import GROUPS

_COLOURS = {"key": charts.ORANGE, "query": charts.BLUE, "value": charts.GREEN}
_DASHES = {"key": "solid", "query": "dash", "value": "dot"}
_BOWS = {"query": -0.7, "value": 0.7}
_MOST_HEADS = 12
_THICKEST = 7


def _drawn(finding: Finding, targets: list[str]) -> list[Edge]:
    """Every key edge from a member, and the strongest source of each query and value."""
    circuit = finding.circuit
    edges = [
        e for e in circuit.edges if e.input == "key" and e.source in circuit.previous_token_heads
    ]
    for target in targets:
        for kind in ("query", "value"):
            into = [e for e in circuit.edges if (e.target, e.input) == (target, kind)]
            edges += sorted(into, key=lambda edge: -edge.weight)[:1]
    return [edge for edge in edges if edge.target in targets]


def diagram(finding: Finding) -> Spec:
    targets = finding.circuit.induction_heads[:_MOST_HEADS]
    edges = _drawn(finding, targets)
    columns = [list(dict.fromkeys(edge.source for edge in edges)), targets, ["logit"]]
    place = {
        (x, name): (n + 0.5) / len(names)
        for x, names in enumerate(columns)
        for n, name in enumerate(names)
    }
    data, named = [], set()

    def wire(x: int, start: str, end: str, kind: str, weight: float, text: str) -> None:
        a, b = place[x, start], place[x + 1, end]
        bow = _BOWS.get(kind, 0) / max(4, len(targets))  # so that edges from one source stay apart
        steps = [n / 16 for n in range(17)]
        style = {"color": _COLOURS.get(kind, charts.GREY), "dash": _DASHES.get(kind, "solid")}
        data.append(
            {
                "type": "scatter",
                "mode": "lines",
                "x": [x + t for t in steps],
                "y": [
                    round(a + (b - a) * t * t * (3 - 2 * t) + bow * t * (1 - t), 4) for t in steps
                ],
                "line": {
                    **style,
                    "width": max(
                        0.5, min(weight, 1) * _THICKEST * (1 if kind == "key" or x else 0.5)
                    ),
                },
                "opacity": 0.75,
                "name": kind,
                "legendgroup": kind,
                "showlegend": kind not in named,
                "hoverinfo": "text",
                "text": charts.label(text),
            }
        )
        named.add(kind)

    for edge in edges:
        wire(
            0,
            edge.source,
            edge.target,
            edge.input,
            edge.weight,
            f"{edge.source} → {edge.input} of {edge.target}: {edge.effect:.2f}",
        )
    direct = {head: finding.evidence[head].direct_effect.value for head in targets}
    for head, effect in direct.items():
        share = effect / (max(map(abs, direct.values())) or 1)
        wire(
            1, head, "logit", "direct effect", share, f"{head} adds {effect:.2f} to the right logit"
        )
    nodes = [
        {
            "x": x,
            "y": y,
            "text": name,
            "showarrow": False,
            "bgcolor": "#F4F4F2",
            "bordercolor": charts.GREY,
            "borderpad": 4,
            "font": {"color": "#1c2128", "size": 13},
        }
        for (x, name), y in place.items()
    ]
    x = axis(
        "",
        range=[-0.2, 2.2],
        tickvals=[0, 1, 2],
        ticktext=["sources", "induction heads", "output"],
        showgrid=False,
        zeroline=False,
    )
    y = axis("", range=[1, 0], visible=False)
    return chart(data, x, y, max(260, 90 + 36 * max(map(len, columns))), annotations=nodes)


def _size(effect: Effect) -> tuple[float, float | None]:
    estimate = effect.damage or effect.loss_rise
    return estimate.value, estimate.half_width


def _unit(groups: Mapping[str, Necessity]) -> str:
    return (
        "damage" if all(group.effect.damage for group in groups.values()) else "rise in loss, nats"
    )


def necessity(groups: Mapping[str, Necessity]) -> Spec:
    members, controls = [], []
    for x, group in enumerate(groups.values()):
        members.append((x - 0.25, ", ".join(group.heads), *_size(group.effect)))
        controls += [
            (x - 0.1 + 0.05 * n, ", ".join(c.heads), *_size(c.effect))
            for n, c in enumerate(group.controls)
        ]
    data = []
    for index, (name, points) in enumerate((("members", members), ("controls", controls))):
        if points:
            xs, texts, values, halves = zip(*points, strict=True)
            trace = line(
                name, xs, values, index, mode="markers", error_y=errors(halves), text=list(texts)
            )
            trace["marker"]["size"] = 6 if index else 11
            data.append(trace | {"hovertemplate": "%{text}: %{y:.2f}<extra></extra>"})
    ticks = {"tickvals": list(range(len(groups))), "ticktext": [GROUPS[role] for role in groups]}
    x_axis = axis("", range=[-0.5, len(groups) - 0.5], showgrid=False, zeroline=False, **ticks)
    return chart(data, x_axis, axis(_unit(groups), rangemode="tozero"))


def smear(groups: Mapping[str, Necessity]) -> Spec:
    data = []
    for index, (role, group) in enumerate(groups.items()):
        values, halves = zip((0.0, None), *map(_size, group.smear), strict=True)
        trace = line(GROUPS[role], range(len(values)), values, 2 * index, error_y=errors(halves))
        data.append(
            trace
            | {
                "text": ["none", *group.heads],
                "hovertemplate": "up to %{text}: %{y:.2f}<extra></extra>",
            }
        )
    return chart(
        data, axis("members removed, best first", dtick=1), axis(_unit(groups)), showlegend=True
    )


def head_map(
    values: Mapping[str, float | None], layers: int, heads: int, top: float | None
) -> Spec:
    names = [[f"{layer}.{number}" for layer in range(layers)] for number in range(heads)]
    cells = [
        [None if (v := values.get(name)) is None else round(v, 4) for name in row] for row in names
    ]
    return charts.heatmap(
        cells,
        [str(n) for n in range(heads)],
        [str(n) for n in range(layers)],
        ("head", "layer"),
        top=top,
        height=min(620, 120 + 22 * heads),
        customdata=names,
        hovertemplate="head %{customdata}: %{z:.3f}<extra></extra>",
        xgap=1,
        ygap=1,
    )


def effects(sizes: Mapping[str, Estimate], unit: str) -> Spec:
    rises = sizes.values()
    trace: Spec = {
        "type": "bar",
        "x": list(sizes),
        "y": [rise.value for rise in rises],
        "marker": {"color": charts.BLUE},
    }
    trace |= {
        "error_y": errors(rise.half_width for rise in rises) | {"color": charts.GREY},
        "width": 0.6,
    }
    return chart([trace], named_axis("removed"), axis(unit))
