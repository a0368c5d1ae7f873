"""One sequence through a toy, step by step."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from headsmith.handmade.circuit import Gains, default_gains
from headsmith.handmade.induction import gains_of, induction_toy
from headsmith.handmade.toy import WHAT, WHERE, Term, Toy, ToyHead, sentences
from headsmith.results.trace import (
    BLOCK_NAMES,
    HeadExcerpt,
    StreamExcerpt,
    ToyFile,
    Trace,
    WeightBlock,
)
from headsmith.views import charts
from headsmith.views.accounts import shared
from headsmith.views.document import (
    Block,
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


def _toy(trace: Trace) -> Toy:
    return (
        Toy(**trace.circuit) if trace.circuit else induction_toy(Gains(*trace.gains or (1, 1, 1)))
    )


def _own_gains(trace: Trace) -> list[float] | None:
    stock = trace.gains == default_gains(len(trace.tokens), len(trace.vocabulary))
    return None if stock or trace.gains is None else list(trace.gains)


def playground(trace: Trace) -> Section:
    bos = trace.bos or not trace.excerpt.layers  # there, hard attention also runs the whole stream
    start = Playground(
        trace.tokens, trace.vocabulary, _own_gains(trace), trace.hard, bos, trace.circuit
    )
    return shared.playground_section(start)


def shortened(tokens: Sequence[str], most: int) -> str:
    shown = tokens if len(tokens) <= most else [*tokens[: most // 3], "…", *tokens[-most // 2 :]]
    return " ".join(map(legible, shown))


def of_file(file: ToyFile) -> Document:
    lines = [Prose(line, "code") for line in file.text.splitlines()] if file.name is None else []
    sections = [
        shared.playground_section(Playground(toy=file.circuit)),
        Section(
            "answer",
            "The toy",
            [*lines, shared.toy_table(Toy(**file.circuit)) if file.circuit else None],
        ),
        shared.repeat_section(file, [file.name] if file.name else [], {}),
    ]
    return Document(
        "A circuit to edit", file.name or "The toys that ship", "built by hand", sections, file.text
    )


def of_trace(trace: Trace) -> Document:
    first, *more = (
        Section(f"traced{n or ''}", shortened(one.labels, 16), list(_Lesson(one).blocks()))
        for n, one in enumerate([trace, *trace.more_examples])
    )
    first.blocks = [*first.blocks, *_outcome(trace)]
    options = {
        "vocab": None
        if trace.vocabulary == _toy(trace).vocabulary(trace.tokens)
        else trace.vocabulary,
        "gains": _own_gains(trace),
        "hard": trace.hard,
        "no_bos": not trace.bos and bool(trace.excerpt.layers),
        "weights": bool(trace.excerpt.weights),
    }
    odd = any(word.split() != [word] for word in trace.tokens)
    notes = ["Some words hold spaces, which only a list in Python can give."] if odd else []
    repeat = shared.repeat_section(trace, [] if more else [" ".join(trace.tokens)], options, notes)
    setting = [f"toy {trace.inputs.get('toy') or 'from Python'}"] if trace.circuit else []
    setting += [f"gains {', '.join(f'{g:g}' for g in trace.gains)}"] if trace.gains else []
    setting += ["hard attention"] if trace.hard else []
    sections = [playground(trace), first, *more, repeat]
    return Document("A circuit built by hand", first.title, ", ".join(setting), sections)


def _outcome(trace: Trace) -> Iterator[Block]:
    first = len(trace.labels) - len(trace.attention)  # the stock hard form has no key at 0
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
            Figure("attention", weights, "Where the last position attends in the last layer."),
            Figure("probabilities", likeliest, "What the circuit predicts."),
        ]
    )
    yield Table("attention", [*attention.values()], "Attention, as a table", digits=4)
    records = [{"token": word, "probability": chance} for word, chance in chances.items()]
    yield Table("probabilities", records, "Probabilities, as a table", digits=4)


def _vector(values: Sequence[float], axes: Sequence[str], most: int = 2) -> str:
    """The largest entries of a vector, by name."""
    large = sorted(
        (pair for pair in zip(values, axes, strict=True) if abs(pair[0]) >= 0.005),
        key=lambda pair: -abs(pair[0]),
    )
    shown = [f"{legible(name)} {number(value)}" for value, name in large[:most]]
    return ", ".join([*shown, "…"] if len(large) > most else shown) or "·"


def _named(block: str) -> str:
    return BLOCK_NAMES.get(block, spoken(block))


def _described(term: Term) -> str:
    name = f"“{_named(term.block)}”"
    if term.back:
        steps = "one" if abs(term.back) == 1 else abs(term.back)
        name += f" moved {'back' if term.back > 0 else 'on'} {steps}"
    elif term.total:
        name += " added up"
    elif term.map is not None or term.matrix is not None:
        name += f" through a {'matrix' if term.map is None else 'map'}"
    return f"minus {name}" if term.gain < 0 else name


def _column(term: Term, value: str = "") -> str:
    """A term in SQL, of its block or of one `value` of it."""
    column = value or term.block
    if term.total or term.map is not None or term.matrix is not None:
        return f"{'sum' if term.total else 'matrix' if term.map is None else 'map'}({column})"
    return f"{column} {'-' if term.back > 0 else '+'} {abs(term.back)}" if term.back else column


def _sql(head: ToyHead, asked: dict[str, str] | None) -> str:
    """A SELECT for the row that holds `asked`, or else an UPDATE of every row."""
    wanted, otherwise = [], []
    for query, key in zip(head.query, head.key, strict=True):
        if query.total:
            otherwise.append(f"{_column(key)} {'>' if query.gain * key.gain > 0 else '<'} 0")
        elif query.gain * key.gain:
            sign = "=" if query.gain * key.gain > 0 else "!="
            value = (asked or {}).get(query.block, f"me.{query.block}")
            wanted.append(f"{_column(key)} {sign} {_column(query, value)}")
    condition = " OR ".join(filter(None, [" AND ".join(wanted), *otherwise]))
    moves = [
        (
            output.block,
            ("-" if value.gain * output.gain < 0 else "") + _column(output, _column(value)),
        )
        for value, output in zip(head.value, head.output, strict=True)
    ]
    rows = f"FROM stream WHERE {condition}" if condition else "FROM stream"
    if asked is not None:
        return f"SELECT {', '.join(value for _, value in moves)} {rows}"
    place = condition.removeprefix(f"{WHERE} = me.")
    by_place = place != condition and len(head.query) == 1
    sources = (f"{v} of the row at {place}" if by_place else f"SELECT {v} {rows}" for _, v in moves)
    updates = (
        f"{block} {'+=' if block in (WHAT, WHERE) else '='} ({source})"
        for (block, _), source in zip(moves, sources, strict=True)
    )
    return f"UPDATE stream{'' if by_place else ' AS me'} SET {', '.join(updates)}"


class _Lesson:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.excerpt, self.toy = trace, trace.excerpt, _toy(trace)
        places = [f"#{position}" for position in trace.excerpt.positions]
        self.axes = {
            name: trace.excerpt.words if kind == "token" else places
            for name, kind in self.toy.blocks.items()
        }

    def blocks(self) -> Iterator[Block]:
        trace, chances = self.trace, self.trace.probabilities
        if len(self.excerpt.positions) < len(trace.labels):
            count = f"{len(self.excerpt.positions)} of {len(trace.labels):,}"
            yield Prose(f"Showing the {count} rows that matter.", "note")
        yield from self._layers() if self.excerpt.layers else self._hard()
        how = (
            "Softmax of the last row's “what I am”"
            if self.excerpt.layers
            else "Each token's weight"
        )
        yield Prose(f"{how}:", lead="Predict.")
        best = sorted(chances, key=lambda word: -chances[word])[:8]
        yield Table("", [{legible(w): p for w, p in chances.items() if w in best}], digits=4)
        yield Prose(conclusion(trace), "answer")
        yield from (Prose(fault, "warning") for fault in faults(trace))

    def _table(self, rows: Iterable[dict[str, Any]], first: int = 0) -> Table:
        records: list[dict[str, Any]] = []
        for position, row in zip(self.excerpt.positions[first:], rows, strict=True):
            if records and position != records[-1]["#"] + 1:
                records.append({"#": "⋮"})
            records.append({"#": position, "token": self.trace.labels[position], **row})
        return Table("", records, digits=4)

    def _stream(self, stream: StreamExcerpt) -> Table:
        return self._table(
            {_named(name) + " ": _vector(rows[n], self.axes[name]) for name, rows in stream.items()}
            for n in range(len(self.excerpt.positions))
        )

    def _asked(self, stream: StreamExcerpt) -> dict[str, str]:
        """The last row as SQL values, for each block that holds mostly one thing."""
        found = {}
        for name, rows in stream.items():
            if (top := max(rows[-1], default=0)) > 0.75 * sum(map(abs, rows[-1])):
                value = legible(self.axes[name][rows[-1].index(top)]).replace("'", "''")
                found[name] = f"'{value}'" if self.toy.blocks[name] == "token" else value[1:]
        return found

    def _layers(self) -> Iterator[Block]:
        stream, seen, writers = self.excerpt.embedded, iter(self.excerpt.layers), dict[str, int]()
        assert stream is not None
        size = counted(len(stream), "block")
        yield Prose(f"The residual stream has a row per position, in {size}:", lead="Embed.")
        yield self._stream(stream)
        for depth, heads in enumerate(self.toy.layers, start=1):
            for place, head in enumerate(heads):
                built_on = dict.fromkeys(
                    f"{part} reads what layer {writers[term.block]} wrote "
                    f"({part[0].upper()}-composition)"
                    for part, _, term in head.terms()
                    if part != "output" and term.block in writers
                )
                last = depth == len(self.toy.layers)
                pairs = zip(head.query, head.key, strict=True)
                moves = zip(head.value, head.output, strict=True)
                facts = {
                    "Q, K": "; ".join(
                        f"{_described(q)}, against {_described(k)}" for q, k in pairs
                    ),
                    "V, O": "; ".join(
                        f"{_described(v)}, added to {_described(o)}" for v, o in moves
                    ),
                    "SQL": _sql(head, self._asked(stream) if last else None),
                }
                lead = f"Layer {depth}, head “{head.name}”."
                yield Prose(
                    f"Its {'; its '.join(built_on) or 'query, key and value read the embedding'}:",
                    lead=lead,
                )
                yield Facts(facts)
                for block in self.excerpt.weights:
                    yield from (
                        self._weights(block) if (block.layer, block.head) == (depth, place) else ()
                    )
                yield from self._attending(found := next(seen), len(head.query))
            assert found.stream is not None
            yield Prose(f"The stream after layer {depth}:")
            yield self._stream(stream := found.stream)
            writers |= {term.block: depth for head in heads for term in head.output}

    def _weights(self, block: WeightBlock) -> Iterator[Block]:
        names = [list(map(legible, axis)) for axis in (self.axes[block.block], block.axes)]
        rows, columns = names[::-1] if block.matrix == "W_O" else names
        verb, size = (
            "writes to" if block.matrix == "W_O" else "reads",
            " × ".join(map(str, block.shape)),
        )
        yield Prose(f"({size}) {verb} “{_named(block.block)}”:", lead=block.matrix)
        cells = ([f"{value:g}" if value else "·" for value in row] for row in block.values)
        lines = ([name, *row] for name, row in zip(rows, cells, strict=True))
        yield Table("", [dict(zip(["", *columns], line, strict=True)) for line in lines])

    def _attending(self, head: HeadExcerpt, terms: int) -> Iterator[Block]:
        query = _vector(head.query, head.axes, terms + 1)
        yield Prose(f"The last position's query is {query}. Score = query · key:")
        yield self._table(
            {"key": _vector(key, head.axes, terms + 1), "score": score, "weight": weight}
            for key, score, weight in zip(head.keys, head.scores, head.weights, strict=True)
        )
        yield Prose(attends(self.trace, head))

    def _hard(self) -> Iterator[Block]:
        trace, matches = self.trace, self.trace.match_positions
        last = legible(trace.labels[-1])
        quoted = last.replace("'", "''")
        yield Prose(
            "Each position's key is the token before it, which is K-composition:", lead="Layer 1."
        )
        yield Facts({"SQL": _sql(self.toy.layers[0][0], None)})
        yield Prose(f"The query is {last}. A key scores 1 if it is equal, else 0:", lead="Layer 2.")
        yield Facts({"SQL": _sql(self.toy.layers[1][0], {WHAT: f"'{quoted}'"})})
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


# The playground says the same from the same sentences, in lessons.js.


def attends(trace: Trace, head: HeadExcerpt) -> str:
    top, labels = max(head.weights), trace.labels
    if top * len(labels) < 1.01:
        return sentences()["even"]
    best = [
        p
        for p, weight in zip(trace.excerpt.positions, head.weights, strict=True)
        if weight > 0.99 * top
    ]
    query, *keys = (f"{legible(labels[p])} at {p}" for p in (len(labels) - 1, *best[:3]))
    more = ", …" if len(best) > 3 else ""
    return sentences()["attends"].format(
        query=query, keys=", ".join(keys) + more, weight=number(top)
    )


def conclusion(trace: Trace) -> str:
    chances, votes, last = trace.probabilities, trace.continuations, trace.tokens[-1]
    leader = max(chances, key=chances.__getitem__)
    level = [word for word in chances if chances[word] > chances[leader] - 1e-9]
    if trace.circuit and not gains_of(_toy(trace)):
        plain = (
            "induction_says"
            if trace.expected
            else "induction_ties"
            if trace.tied
            else "induction_fails"
        )
        said = ["predicts" if trace.prediction else "level", plain]
    elif trace.expected is None:
        said = ["tie" if trace.tied else "no_match"]
        if leader not in trace.tied and trace.excerpt.layers and len(level) == 1:
            said.append("held" if leader == last else "leaked")
    else:
        said = [
            "wrong"
            if leader != trace.expected
            else "right"
            if sum(votes.values()) == 1
            else "voted"
        ]
    return " ".join(sentences()[name] for name in said).format(
        last=legible(last),
        leader=legible(leader),
        chance=number(chances[leader], 4),
        level=listed(map(legible, level)),
        tied=listed(map(legible, trace.tied)),
        times=counted(max(votes.values(), default=0), "time"),
        expected=legible(trace.expected or ""),
        votes=votes.get(leader),
        total=sum(votes.values()),
    )


def faults(trace: Trace) -> list[str]:
    """Why the induction circuit falls short, if the learner has broken it."""
    gains = gains_of(_toy(trace)) if trace.excerpt.layers and trace.matched else None
    if gains is None:
        return []
    landed, votes, last = (
        sum(trace.attention[p] for p in trace.match_positions),
        trace.continuations,
        trace.tokens[-1],
    )
    said = ["own_predecessor"] if not trace.bos and trace.tokens[0] == last else []
    landed += trace.attention[0] if said else 0
    said += ["leaks"] if landed < 0.9 else []
    if not said and trace.expected and trace.prediction == last != trace.expected:
        said.append("too_quiet")
    facts = {
        "last": legible(last),
        "first": f"{trace.attention[0]:.0%}",
        "landed": f"{landed:.0%}",
        "added": number(gains.copy * landed * max(votes.values()) / sum(votes.values())),
        "expected": legible(trace.expected or ""),
    }
    return [sentences()[name].format(**facts) for name in said]
