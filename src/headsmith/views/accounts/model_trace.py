"""One text through a real model's circuit, beside the toy."""

from collections.abc import Iterator

from headsmith.results.model_trace import ModelTrace
from headsmith.views import charts
from headsmith.views.accounts import shared
from headsmith.views.accounts.shared import GROUPS
from headsmith.views.accounts.toy import conclusion, playground, shortened
from headsmith.views.document import Attention, Choice, Document, Figure, Prose, Row, Section, Table
from headsmith.views.text import legible, spoken

_CHOSEN_BY = {
    "search": "heads found by a search",
    "circuit": "heads from a saved result",
    "name": "heads as named",
    "score": "no circuit was found, so these are the best-scoring heads",
}


def of_model(trace: ModelTrace) -> Document:
    tokens, toy, model = trace.example.tokens, trace.toy, trace.model
    runs = {"intact": trace.probabilities}
    runs |= {f"without {GROUPS[role]}": run.probabilities for role, run in trace.without.items()}
    shown = [word for word in trace.probabilities if all(word in run for run in runs.values())]
    series = {name: [run[word] for word in shown] for name, run in runs.items()}
    added = {"": [head.adds_to_prediction for head in trace.heads.values()]}
    over = "this text" if trace.means_over == "text" else "the probes"
    figures = [
        Figure(
            "predictions",
            charts.bars(series, shown, "next token", "probability"),
            "What the model predicts, with and without the heads.",
        ),
        Figure(
            "direct effects",
            charts.bars(added, trace.heads, "head", "added to the prediction's logit"),
            "What each head adds directly.",
        ),
    ]
    chances = [
        {"run": n, "token": w, "probability": p} for n, run in runs.items() for w, p in run.items()
    ]
    answer = [
        Prose(shortened(tokens, 40), "note"),
        *(Prose(sentence, "answer") for sentence in _real_conclusion(trace)),
        Row(figures),
        Prose(
            f"A removed head outputs its mean over {over}, and what it adds is counted from there.",
            "note",
        ),
        Table("predictions", chances, "Predictions, as a table", digits=4),
    ]
    places = [(name, h.role, h.query, h.key, h.weight) for name, h in trace.heads.items()]
    if toy.matched:
        key = toy.match_positions[-1] - (len(toy.labels) - len(tokens))  # it always has <s>
        places += [
            ("toy", "previous_token", key, key - 1, max(toy.excerpt.layers[0].weights)),
            ("toy", "induction", len(tokens) - 1, key, toy.attention[toy.match_positions[-1]]),
        ]
    heads = [
        {"head": name, "role": spoken(role), "from": query, "query token": tokens[query]}
        | {"to": key, "key token": tokens[key], "weight": weight}
        | {"adds to the prediction": (own := trace.heads.get(name)) and own.adds_to_prediction}
        | {"adds to the toy's": own and own.adds_to_expected}
        for name, role, query, key, weight in places
    ]
    viewers = {
        f"{n} ({spoken(h.role)})": [Attention(trace.example, n)] for n, h in trace.heads.items()
    }
    looks = [
        Choice(
            "head", "Head", viewers, next((name for name in viewers if "induction" in name), "")
        ),
        Table("heads", heads, brief_columns=list(heads[0])[:-1]),
    ]
    options: dict[str, object] = {"model": model.id}
    if trace.chosen_by == "name":
        options["heads"] = list(trace.heads)
    elif trace.probes and "circuit" not in trace.inputs:
        options |= shared.probe_options(trace.probes)
    text = trace.text or "".join(tokens[-len(toy.tokens) :])
    notes = [] if trace.text else [f"In Python, the text was given as the ids {trace.token_ids}."]
    sections = [
        Section("answer", "The prediction", answer, terms=["direct effect"]),
        Section("heads", "Where the heads look", looks),
        playground(toy),
        shared.repeat_section(trace, [text], options, notes),
    ]
    setting = f"{len(tokens)} tokens; {_CHOSEN_BY[trace.chosen_by]}"
    return Document(f"One text through {model.id}", model.id, setting, sections)


def _real_conclusion(trace: ModelTrace) -> Iterator[str]:
    def chance(word: str, probabilities: dict[str, float]) -> str:
        return f"“{legible(word)}” ({probabilities[word]:.2f})"

    said = f"The model predicts {chance(trace.prediction, trace.probabilities)}."
    if trace.expected not in (None, trace.prediction):
        said += f" It gives less to {chance(str(trace.expected), trace.probabilities)}."
    yield said
    for role, run in trace.without.items():
        words = dict.fromkeys([run.prediction, trace.prediction])
        left = ", and ".join(chance(word, run.probabilities) for word in words)
        yield f"Without the {GROUPS[role]}: {left}."
    yield f"The toy, on the same tokens. {conclusion(trace.toy)}"
