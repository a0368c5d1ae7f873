"""What was planted, and where."""

from headsmith.results.build import Build
from headsmith.views import summaries
from headsmith.views.figures.circuit import head_map
from headsmith.views.page import common
from headsmith.views.page.blocks import Document, Facts, Figure, Playground, Section, Table


def document(build: Build) -> Document:
    circuit, options = build.circuit, build.options
    members = [*circuit.previous_token_heads, *circuit.induction_heads, *circuit.other_route]
    places = dict.fromkeys(members, 1.0) | dict.fromkeys(circuit.decoys, -1.0)
    layers, heads = (int(str(options[name])) for name in ("layers", "heads"))
    empty = {f"{layer}.{number}": 0.0 for layer in range(layers) for number in range(heads)}
    figure = head_map(empty | places, layers, heads, None)
    figure["data"][0]["colorbar"] |= {
        "tickvals": [-1, 0, 1],
        "ticktext": ["decoy", "empty", "member"],
    }
    edges = [
        {"from": edge.source, "to": edge.target, "input": edge.input} for edge in circuit.edges
    ]
    planted = [
        Facts(summaries.planted(build)),
        Figure("planted heads", figure, "Where the heads are."),
        Table("edges", edges),
    ]
    return Document(
        "A planted induction circuit",
        f"{build.out}: a {build.family} checkpoint with copy accuracy {build.copy_accuracy:.2f}",
        [
            Section("answer", "What was planted", planted),
            common.repeat_section(build, ["--out", build.out, *common.as_options(options)]),
            common.playground_section(Playground()),
        ],
    )
