"""A text through a real model's circuit, beside the toy."""

from headsmith.results.model_trace import ModelTrace
from headsmith.views import lessons
from headsmith.views.figures.charts import bars
from headsmith.views.page import common
from headsmith.views.page.blocks import (
    Attention,
    Choice,
    Document,
    Figure,
    Prose,
    Row,
    Section,
    Table,
)
from headsmith.views.page.trace import playground


def document(trace: ModelTrace) -> Document:
    tokens = trace.example.tokens
    heads = [
        {
            "head": name,
            "role": common.spoken(head.role),
            "from": head.query,
            "query token": tokens[head.query],
            "to": head.key,
            "key token": tokens[head.key],
            "weight": head.weight,
            "adds to the prediction": head.adds_to_prediction,
            "adds to the toy's": head.adds_to_expected,
        }
        for name, head in trace.heads.items()
    ]
    runs = {"intact": trace.probabilities} | {
        f"without {lessons.GROUPS[role]}": run.probabilities for role, run in trace.without.items()
    }
    shown = [word for word in trace.probabilities if all(word in run for run in runs.values())]
    chances = bars(
        {name: [run[word] for word in shown] for name, run in runs.items()},
        shown,
        "next token",
        "probability",
    )
    added = bars(
        {"": [head.adds_to_prediction for head in trace.heads.values()]},
        list(trace.heads),
        "head",
        "added to the prediction's logit",
    )
    predictions = [
        {"run": name, "token": word, "probability": p}
        for name, run in runs.items()
        for word, p in run.items()
    ]
    answer = [
        *(Prose(sentence, style="answer") for sentence in lessons.real_conclusion(trace)),
        Row(
            [
                Figure(
                    "predictions", chances, "What the model predicts, with and without the heads."
                ),
                Figure("direct effects", added, "What each head adds directly."),
            ]
        ),
        Prose(lessons.baseline(trace), style="note"),
        Table("predictions", predictions, folded="Predictions, as a table", digits=4),
    ]
    viewers = {
        f"{name} ({common.spoken(head.role)})": [Attention(trace.example, name)]
        for name, head in trace.heads.items()
    }
    first = next((label for label in viewers if "induction" in label), "")
    looks = [
        Prose(
            "Point at a token, or use the arrow keys, to see where a head attends from it.",
            style="note",
        ),
        Choice("head", "Head", {**viewers}, first),
        Table("heads", heads),
    ]
    named = ["--heads", ",".join(trace.heads)] if trace.chosen_by == "name" else []
    arguments = [
        trace.text or "".join(tokens[-len(trace.toy.tokens) :]),
        "--model",
        trace.model.id,
        *named,
        *common.model_options(trace, None if named else trace.probes),
    ]
    return Document(
        f"One text through {trace.model.id}",
        f"{len(tokens)} tokens; {lessons.CHOSEN_BY[trace.chosen_by]}",
        [
            Section("answer", "The prediction", answer),
            Section("heads", "Where the heads look", looks),
            common.playground_section(playground(trace.toy)),
            common.repeat_section(trace, arguments),
        ],
    )
