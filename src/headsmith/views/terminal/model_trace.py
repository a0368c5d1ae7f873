"""A text through a real model's circuit, beside the toy."""

from headsmith.results.model_trace import ModelTrace
from headsmith.views import lessons
from headsmith.views.terminal.pieces import BLANK, Parts, lead, line, table
from headsmith.views.text import legible, number


def parts(trace: ModelTrace) -> Parts:
    tokens, toy = [legible(token) for token in trace.example.tokens], trace.toy
    yield lead(trace.model.id, f": {len(tokens)} tokens; {lessons.CHOSEN_BY[trace.chosen_by]}")
    yield line(" ".join(tokens if len(tokens) <= 40 else [*tokens[:12], "…", *tokens[-24:]]))
    yield BLANK

    def at(position: int) -> str:
        return f"{position} {tokens[position]}"

    rows = [
        [
            name,
            head.role.replace("_", " "),
            at(head.query),
            at(head.key),
            number(head.weight),
            number(head.adds_to_prediction),
        ]
        for name, head in trace.heads.items()
    ]
    if toy.matched:
        key = toy.match_positions[-1] - (len(toy.labels) - len(tokens))  # it always has <s>
        weight = toy.attention[toy.match_positions[-1]]
        rows.append(
            [
                "toy",
                "previous token",
                at(key),
                at(key - 1),
                number(max(toy.excerpt.layers[0].weights)),
                "",
            ]
        )
        rows.append(["toy", "induction", at(len(tokens) - 1), at(key), number(weight), ""])
    yield table(
        ["head", "role", "from", "looks at", "weight", f"adds to {legible(trace.prediction)}"],
        rows,
        [4, 5],
    )
    yield BLANK
    yield from map(line, lessons.real_conclusion(trace))
    yield line(lessons.baseline(trace), "dim")
