"""The circuit as a diagram."""

from headsmith.results.circuit import Edge
from headsmith.results.find import Finding
from headsmith.views import charts
from headsmith.views.document import Figure

# Colour, dashes, and how far the line bows, so that edges from one source stay apart.
_LINES = {
    "key": (charts.ORANGE, "solid", 0.0),
    "query": (charts.SKY, "9px,3px", -0.7),
    "value": (charts.GREEN, "2px,2px", 0.7),
    "token before last, to the query": (charts.PINK, "9px,3px", -1.4),
    "token before last, to the key": (charts.PINK, "solid", 1.4),
    "direct effect": (charts.GREY, "solid", 0.0),
}
_MOST_HEADS = 12
_THICKEST, _THINNEST = 10, 1
_NODE = {"showarrow": False, "bgcolor": charts.PALE, "bordercolor": charts.GREY, "borderpad": 4}


def _drawn(finding: Finding, targets: list[str]) -> list[Edge]:
    circuit = finding.circuit
    members = [*circuit.previous_token_heads, *circuit.mixers]
    edges = [edge for edge in circuit.edges if edge.input == "key" and edge.source in members]
    for target in targets:
        for kind in ("query", "value"):
            into = [e for e in circuit.edges if (e.target, e.input) == (target, kind)]
            edges += sorted(into, key=lambda edge: -edge.weight)[:1]
    return [edge for edge in edges if edge.target in targets]


def diagram(finding: Finding) -> Figure:
    targets = finding.circuit.induction_heads[:_MOST_HEADS]
    wires = [(0, e.source, e.target, str(e.input), e.weight) for e in _drawn(finding, targets)]
    wires += [
        (0, edge.source, edge.target, f"token before last, to the {edge.input}", edge.effect)
        for edge in finding.circuit.earlier_token_edges
        if edge.target in targets
    ]
    columns = [list(dict.fromkeys(wire[1] for wire in wires)), targets, ["logit"]]
    effects = {h: finding.evidence[h].direct_effect for h in finding.circuit.induction_heads}
    direct = {head: effect.value for head, effect in effects.items() if effect}
    total = sum(map(abs, direct.values())) or 1
    wires += [(1, head, "logit", "direct effect", direct[head] / total) for head in targets]
    place = {
        (x, name): (n + 0.5) / len(names)
        for x, names in enumerate(columns)
        for n, name in enumerate(names)
    }
    data, steps = list[charts.Spec](), [n / 16 for n in range(17)]
    for x, start, end, kind, share in wires:
        a, b, (colour, dash, bow) = place[x, start], place[x + 1, end], _LINES[kind]
        bow /= max(4, len(targets))
        heights = [round(a + (b - a) * t * t * (3 - 2 * t) + bow * t * (1 - t), 4) for t in steps]
        width = max(_THINNEST, min(share, 1) * _THICKEST)
        style = {
            "line": {"color": colour, "dash": dash, "width": width},
            "opacity": 0.85,
            "legendgroup": kind,
            "showlegend": all(trace["name"] != kind for trace in data),
            "hoverinfo": "text",
            "text": charts.label(f"{start} → {end}, {kind}: {share:.2f}"),
        }
        data.append(charts.line(kind, [x + t for t in steps], heights, None, **style))
    nodes = [
        _NODE
        | {"x": x, "y": y, "text": charts.label(name), "captureevents": name in finding.heads}
        | {"font": {"color": "#1c2128", "size": 13}}
        for (x, name), y in place.items()
    ]
    ticks = {"tickvals": [0, 1, 2], "ticktext": ["sources", "induction heads", "output"]}
    spec = charts.chart(
        data,
        charts.axis("", range=[-0.2, 2.2], showgrid=False, zeroline=False, **ticks),
        charts.axis("", range=[1, 0], visible=False),
        max(260, 120 + 36 * max(map(len, columns))),
        annotations=nodes,
    )
    caption = (
        "Width is a share, on one scale from 0.1 to 1: an edge's effect (without backups, if that "
        "is more), or a head's part of the direct effects. Shown are the edges from members, "
        "and the strongest source of each query and value."
    )
    return Figure("circuit", spec, caption, "head")
