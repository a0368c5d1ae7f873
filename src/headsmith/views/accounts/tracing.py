"""One sequence through the toy, step by step; or through a real circuit, beside the toy."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from headsmith.handmade.circuit import default_gains
from headsmith.results.model_trace import ModelTrace
from headsmith.results.trace import BLOCK_NAMES, StreamExcerpt, Trace
from headsmith.views import charts
from headsmith.views.accounts import shared
from headsmith.views.accounts.shared import GROUPS
from headsmith.views.document import (
    Attention,
    Block,
    Choice,
    Document,
    Facts,
    Figure,
    Playground,
    Prose,
    Row,
    Section,
    Table,
)
from headsmith.views.text import counted, legible, listed, number, spoken

_UPDATE = "UPDATE stream SET before_me = (what_i_am of the row at where_i_am - 1)"
_CHOSEN_BY = {
    "search": "heads found by a search",
    "circuit": "heads from a saved result",
    "name": "heads as named",
    "score": "no circuit was found, so these are the best-scoring heads",
}


def _playground(trace: Trace) -> Section:
    stock = trace.gains == default_gains(len(trace.tokens), len(trace.vocabulary))
    gains = None if stock else trace.gains
    return shared.playground_section(
        Playground(trace.tokens, trace.vocabulary, gains, trace.hard, trace.bos)
    )


def _shortened(tokens: Sequence[str], most: int) -> str:
    shown = tokens if len(tokens) <= most else [*tokens[: most // 3], "…", *tokens[-most // 2 :]]
    return " ".join(map(legible, shown))


def of_toy(trace: Trace) -> Document:
    first, *more = (
        Section(f"answer{n or ''}", _shortened(one.labels, 16), list(_Lesson(one).blocks()))
        for n, one in enumerate([trace, *trace.more_examples])
    )
    first.blocks = [*first.blocks, *_outcome(trace)]
    stock = trace.gains == default_gains(len(trace.tokens), len(trace.vocabulary))
    options = {
        "vocab": None if trace.vocabulary == sorted(set(trace.tokens)) else trace.vocabulary,
        "gains": None if stock or trace.gains is None else list(trace.gains),
        "hard": trace.hard,
        "no_bos": not trace.bos and not trace.hard,
        "weights": bool(trace.excerpt.weights),
    }
    odd = any(word.split() != [word] for word in trace.tokens)
    notes = ["Some words hold spaces, which only a list in Python can give."] if odd else []
    repeat = shared.repeat_section(trace, [] if more else [" ".join(trace.tokens)], options, notes)
    gains = f"gains {', '.join(f'{g:g}' for g in trace.gains)}" if trace.gains else "hard attention"
    sections = [_playground(trace), first, *more, repeat]
    return Document("An induction circuit, built by hand", first.title, gains, sections)


def _outcome(trace: Trace) -> Iterator[Block]:
    first = int(trace.hard)  # hard attention has no key at position 0
    attention = {
        position: {"position": position, "token": trace.labels[position], "weight": weight}
        for position, weight in enumerate(trace.attention, start=first)
    }
    shown = [p for p in trace.excerpt.positions if p >= first]
    names = (f"{p} {trace.labels[p]}" for p in shown)
    weights = charts.bars({"": [attention[p]["weight"] for p in shown]}, names, "key", "attention")
    chances = trace.probabilities
    best = sorted(chances, key=lambda word: -chances[word])[:24]
    likeliest = charts.bars({"": [chances[w] for w in best]}, best, "next token", "probability")
    yield Row(
        [
            Figure("attention", weights, "Where the last position attends in layer 2."),
            Figure("probabilities", likeliest, "What the circuit predicts."),
        ]
    )
    yield Table("attention", [*attention.values()], "Attention, as a table", digits=4)
    records = [{"token": word, "probability": chance} for word, chance in chances.items()]
    yield Table("probabilities", records, "Probabilities, as a table", digits=4)


def _vector(values: Sequence[float], axes: Sequence[str]) -> str:
    """The largest entries of a vector, by name."""
    large = sorted((-v, name) for v, name in zip(values, axes, strict=True) if abs(v) >= 0.005)
    shown = [f"{name} {number(-value)}" for value, name in large[:2]]
    return ", ".join([*shown, "…"] if len(large) > 2 else shown) or "·"


class _Lesson:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.excerpt = trace, trace.excerpt
        self.words = [legible(word) for word in trace.excerpt.words]
        self.places = [f"#{position}" for position in trace.excerpt.positions]
        self.last = legible(trace.labels[-1])
        quoted = self.last.replace("'", "''")
        self.select = f"SELECT what_i_am FROM stream WHERE before_me = '{quoted}'"

    def blocks(self) -> Iterator[Block]:
        trace, chances = self.trace, self.trace.probabilities
        if len(self.places) < len(trace.labels):
            count = f"{len(self.places)} of {len(trace.labels):,}"
            yield Prose(f"Showing the {count} rows that matter.", "note")
        yield from self._hard() if trace.hard else self._soft()
        how = "Each token's weight:" if trace.hard else "Softmax of the last row's “what I am”:"
        yield Prose(how, lead="Predict.")
        best = sorted(chances, key=lambda word: -chances[word])[:8]
        yield Table("", [{legible(w): p for w, p in chances.items() if w in best}], digits=4)
        yield Prose(_conclusion(trace), "answer")
        yield from (Prose(fault, "warning") for fault in _faults(trace))

    def _table(self, rows: Iterable[dict[str, Any]], first: int = 0) -> Table:
        records: list[dict[str, Any]] = []
        for position, row in zip(self.excerpt.positions[first:], rows, strict=True):
            if records and position != records[-1]["#"] + 1:
                records.append({"#": "⋮"})
            records.append({"#": position, "token": self.trace.labels[position], **row})
        return Table("", records, digits=4)

    def _stream(self, stream: StreamExcerpt) -> Table:
        axes = {"what_i_am": self.words, "before_me": self.words, "where_i_am": self.places}
        return self._table(
            {BLOCK_NAMES[name]: _vector(rows[n], axes[name]) for name, rows in stream}
            for n in range(len(self.places))
        )

    def _layer(self, depth: int, axes: Sequence[str]) -> Iterator[Block]:
        for block in (block for block in self.excerpt.weights if block.layer == depth):
            names = self.places if block.block == "where_i_am" else self.words
            verb, side = "writes to" if block.matrix == "W_O" else "reads", BLOCK_NAMES[block.block]
            size = " × ".join(map(str, block.shape))
            yield Prose(f"({size}) {verb} “{side}”, and is zero elsewhere:", lead=block.matrix)
            cells = [[f"{value:g}" if value else "·" for value in row] for row in block.values]
            rows = ([name, *row] for name, row in zip(names, cells, strict=True))
            yield Table("", [dict(zip(["", *names], row, strict=True)) for row in rows])
        layer = self.excerpt.layers[depth - 1]
        yield Prose(
            f"The last position's query is {_vector(layer.query, axes)}. Score = query · key:"
        )
        yield self._table(
            {"key": _vector(key, axes), "score": score, "weight": weight}
            for key, score, weight in zip(layer.keys, layer.scores, layer.weights, strict=True)
        )
        yield Prose(f"The stream after layer {depth}:")
        yield self._stream(layer.stream)

    def _soft(self) -> Iterator[Block]:
        assert self.excerpt.embedded is not None
        yield Prose("The residual stream has a row per position, in three blocks:", lead="Embed.")
        yield self._stream(self.excerpt.embedded)
        lead = "Layer 1, the previous-token head."
        yield Prose("Each position asks for the one before it:", lead=lead)
        compared = "“where I am” moved back one, against “where I am”"
        yield Facts(
            {"Q, K": compared, "V, O": "“what I am”, written to “before me”", "SQL": _UPDATE}
        )
        yield from self._layer(1, self.places)
        lead = "Layer 2, the induction head."
        yield Prose("Its keys are what layer 1 wrote, which is K-composition:", lead=lead)
        compared, moved = "“what I am”, against “before me”", "“what I am”, added to “what I am”"
        yield Facts({"Q, K": compared, "V, O": moved, "SQL": self.select})
        yield from self._layer(2, self.words)

    def _hard(self) -> Iterator[Block]:
        trace, matches = self.trace, self.trace.match_positions
        yield Prose(
            "Each position's key is the token before it, which is K-composition:", lead="Layer 1."
        )
        yield Facts({"SQL": _UPDATE})
        yield Prose(
            f"The query is {self.last}. A key scores 1 if it is equal, else 0:", lead="Layer 2."
        )
        yield Facts({"SQL": self.select})
        rows = (
            {
                "key": legible(trace.labels[p - 1]),
                "score": int(p in matches),
                "weight": trace.attention[p - 1],
            }
            for p in self.excerpt.positions[1:]
        )
        yield self._table(rows, first=1)
        if len(matches) > 1:
            yield Prose(f"Positions {listed(map(str, matches))} share the weight.")


def _conclusion(trace: Trace) -> str:
    last = legible(trace.tokens[-1])
    if not trace.matched:
        leader = max(trace.probabilities, key=trace.probabilities.__getitem__)
        aside = (
            ""
            if trace.hard
            else f" The lead of {legible(leader)} is only what the stream already held."
        )
        return f"No prediction: nothing matches, since {last} has not come before.{aside}"
    if trace.tied:
        times = counted(trace.continuations[trace.tied[0]], "time")
        return (
            f"No prediction: a tie. {listed(map(legible, trace.tied))} each followed {last} "
            f"{times}."
        )
    assert trace.prediction is not None and trace.expected is not None
    said = f"Prediction: {legible(trace.prediction)} ({trace.probabilities[trace.prediction]:.4f})"
    if trace.prediction != trace.expected:
        return f"{said}, which is wrong: {legible(trace.expected)} is what followed {last}."
    total = sum(trace.continuations.values())
    if total == 1:
        return f"{said}, which followed {last} before."
    return (
        f"{said}, which followed {last} in {trace.continuations[trace.prediction]} of {total} "
        "matches."
    )


def _faults(trace: Trace) -> list[str]:
    """Why the circuit falls short, if the learner has broken it."""
    if trace.gains is None or not trace.matched:
        return []
    found, (_, _, copy) = [], trace.gains
    on_matches = sum(trace.attention[position] for position in trace.match_positions)
    if not trace.bos and trace.tokens[0] == trace.tokens[-1]:
        first = legible(trace.tokens[0])
        found.append(
            "With no <s>, position 0 can attend only to itself, so it becomes its own "
            f"predecessor. Its note says {first}, a false match that takes "
            f"{trace.attention[0]:.0%} of the attention."
        )
        on_matches += trace.attention[0]
    if on_matches < 0.9:
        found.append(
            f"Attention leaks: only {on_matches:.0%} lands on a match. A score is a gain squared, "
            "and softmax gives every position a share. Raise the first two gains."
        )
    if trace.prediction == trace.tokens[-1] != trace.expected and not found and trace.expected:
        share = on_matches * trace.continuations[trace.expected] / sum(trace.continuations.values())
        found.append(
            f"The token already in the stream wins: {legible(trace.tokens[-1])} has 1 there from "
            f"the embedding, and the copy adds only {copy * share:.2f} to "
            f"{legible(trace.expected)}. Raise the third gain."
        )
    return found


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
        Prose(_shortened(tokens, 40), "note"),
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
        _playground(toy),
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
    yield f"The toy, on the same tokens. {_conclusion(trace.toy)}"
