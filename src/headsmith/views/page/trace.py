"""A trace of the toy: the playground, set to the sequence that was traced."""

from headsmith.handmade.circuit import default_gains
from headsmith.results.trace import BLOCK_NAMES, Trace
from headsmith.views import lessons
from headsmith.views.figures.charts import bars, heatmap
from headsmith.views.page import common
from headsmith.views.page.blocks import (
    Choice,
    Document,
    Element,
    Figure,
    Playground,
    Prose,
    Row,
    Section,
    Table,
)

_SHOWN = 24


def playground(trace: Trace) -> Playground:
    stock = trace.gains == default_gains(len(trace.tokens), len(trace.vocabulary))
    return Playground(
        trace.tokens, trace.vocabulary, None if stock else trace.gains, trace.hard, trace.bos
    )


def document(trace: Trace) -> Document:
    arguments = [" ".join(trace.tokens)]
    if trace.vocabulary != sorted(set(trace.tokens)):
        arguments += ["--vocab", ",".join(trace.vocabulary)]
    arguments += (
        ["--hard"] if trace.gains is None else ["--gains", ",".join(f"{g:g}" for g in trace.gains)]
    )
    arguments += ["--no-bos"] * (not trace.bos and not trace.hard)
    return Document(
        "An induction circuit, built by hand",
        "Two attention heads that continue A B … A with B",
        [
            common.playground_section(playground(trace)),
            Section("answer", "The sequence that was traced", [*_outcome(trace), *_weights(trace)]),
            common.repeat_section(trace, arguments),
        ],
    )


def _outcome(trace: Trace) -> list[Element]:
    first = int(trace.hard)  # hard attention has no key at position 0
    attention = [
        {"position": position, "token": trace.labels[position], "weight": weight}
        for position, weight in enumerate(trace.attention, start=first)
    ]
    shown = [p for p in trace.excerpt.positions if p >= first]
    weights = bars(
        {"": [trace.attention[p - first] for p in shown]},
        [f"{p} {trace.labels[p]}" for p in shown],
        "key",
        "attention",
    )
    likeliest = sorted(trace.probabilities, key=lambda word: -trace.probabilities[word])[:_SHOWN]
    chances = bars(
        {"": [trace.probabilities[word] for word in likeliest]},
        likeliest,
        "next token",
        "probability",
    )
    return [
        Prose(lessons.conclusion(trace), style="answer"),
        *(Prose(fault, style="warning") for fault in lessons.faults(trace)),
        Row(
            [
                Figure("attention", weights, "Where the last position attends in layer 2."),
                Figure("probabilities", chances, "What the circuit predicts."),
            ]
        ),
        Table("attention", attention, folded="Attention, as a table", digits=4),
        Table(
            "probabilities",
            [{"token": w, "probability": p} for w, p in trace.probabilities.items()],
            folded="Probabilities, as a table",
            digits=4,
        ),
    ]


def _weights(trace: Trace) -> list[Element]:
    options = {}
    for block in trace.excerpt.weights:
        axes = (
            [f"#{p}" for p in trace.excerpt.positions]
            if block.block == "where_i_am"
            else trace.excerpt.words
        )
        name, side = f"layer {block.layer} {block.matrix}", BLOCK_NAMES[block.block]
        titles = ("head's dimension", side) if block.matrix == "W_O" else (side, "head's dimension")
        figure = heatmap(
            block.values, axes, axes, titles, top=max(map(max, block.values)) or 1, height=340
        )
        options[name] = [Figure(name, figure, f"The only block that is not zero: “{side}”.")]
    return [Choice("matrix", "Weights", {**options})]
