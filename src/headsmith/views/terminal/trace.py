"""The toy, step by step."""

from collections.abc import Iterable, Iterator, Sequence

from rich.table import Table

from headsmith.results.trace import BLOCK_NAMES, LayerExcerpt, StreamExcerpt, Trace
from headsmith.views import lessons
from headsmith.views.terminal.pieces import BLANK, Parts, labelled, lead, line, table
from headsmith.views.text import legible, listed, number

_UPDATE = "UPDATE stream SET before_me = (what_i_am of the row at where_i_am - 1)"
_SELECT = "SELECT what_i_am FROM stream WHERE before_me = '{}'"


def parts(trace: Trace) -> Parts:
    for index, example in enumerate([trace, *trace.more_examples]):
        if index:
            yield from (BLANK, line("─" * 72, "dim"), BLANK)
        yield from _Lesson(example).parts()


def _vector(values: Sequence[float], axes: Sequence[str]) -> str:
    """The largest entries of a vector, by name."""
    large = sorted(
        (e for e in zip(values, axes, strict=True) if abs(e[0]) >= 0.005), key=lambda e: -e[0]
    )
    shown = [f"{name} {number(value)}" for value, name in large[:2]]
    return ", ".join(shown + ["…"] * (len(large) > 2)) or "·"


class _Lesson:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.excerpt = trace, trace.excerpt
        self.labels = [legible(token) for token in trace.labels]
        self.words = [legible(word) for word in trace.excerpt.words]
        self.places = [f"#{position}" for position in trace.excerpt.positions]
        self.select = _SELECT.format(self.labels[-1].replace("'", "''"))

    def parts(self) -> Parts:
        trace, labels = self.trace, self.labels
        shown = labels if len(labels) <= 16 else [*labels[:6], "…", *labels[-6:]]
        mode = (
            "hard attention"
            if trace.gains is None
            else "gains " + ", ".join(f"{g:g}" for g in trace.gains)
        )
        yield lead(" ".join(shown), f"   ({mode})")
        if len(self.places) < len(labels):
            yield line(
                f"Showing the {len(self.places)} of {len(labels):,} rows that matter.", "dim"
            )
        yield from self._hard() if trace.hard else self._soft()
        yield BLANK
        yield lead(
            "Predict. ",
            "Each token's weight." if trace.hard else "Softmax of the last row's “what I am”.",
        )
        best = set(sorted(trace.vocabulary, key=lambda word: -trace.probabilities[word])[:8])
        words = [word for word in trace.vocabulary if word in best]
        values = [number(trace.probabilities[word], 4) for word in words]
        yield table([legible(word) for word in words], [values], range(len(words)))
        yield line(lessons.conclusion(trace), "bold")
        yield from (line(fault, "yellow") for fault in lessons.faults(trace))

    def _rows(self, cells: Iterable[Sequence[str]], first: int = 0) -> Iterator[Sequence[str]]:
        expected = first
        for position, row in zip(self.excerpt.positions[first:], cells, strict=True):
            if position != expected:
                yield ["⋮"]
            yield [str(position), self.labels[position], *row]
            expected = position + 1

    def _stream(self, stream: StreamExcerpt) -> Table:
        cells = (
            [_vector(what, self.words), _vector(before, self.words), _vector(where, self.places)]
            for what, before, where in zip(
                stream.what_i_am, stream.before_me, stream.where_i_am, strict=True
            )
        )
        return table(["#", "token", *BLOCK_NAMES.values()], self._rows(cells), [0])

    def _attention(self, layer: LayerExcerpt, axes: Sequence[str]) -> Parts:
        yield line(
            f"The last position's query is {_vector(layer.query, axes)}. Score = query · key."
        )
        cells = (
            [_vector(key, axes), number(score), number(weight, 4)]
            for key, score, weight in zip(layer.keys, layer.scores, layer.weights, strict=True)
        )
        yield table(["#", "token", "key", "score", "weight"], self._rows(cells), [0, 3, 4])

    def _weights(self, depth: int) -> Parts:
        for block in (block for block in self.excerpt.weights if block.layer == depth):
            axes = self.places if block.block == "where_i_am" else self.words
            verb = "writes to" if block.matrix == "W_O" else "reads"
            yield lead(
                block.matrix,
                f" ({block.shape[0]} × {block.shape[1]}) {verb} “{BLOCK_NAMES[block.block]}”, "
                "and is zero elsewhere:",
            )
            rows = (
                [name, *(f"{v:g}" if v else "·" for v in row)]
                for name, row in zip(axes, block.values, strict=True)
            )
            yield table(["", *axes], rows, range(1, len(axes) + 1))

    def _soft(self) -> Parts:
        assert self.excerpt.embedded is not None
        first, second = self.excerpt.layers
        yield BLANK
        yield lead("Embed. ", "The residual stream has a row per position, in three blocks.")
        yield self._stream(self.excerpt.embedded)
        yield BLANK
        yield lead(
            "Layer 1, the previous-token head. ", "Each position asks for the one before it."
        )
        yield labelled(
            [
                ("Q, K", "“where I am” moved back one, against “where I am”"),
                ("V, O", "“what I am”, written to “before me”"),
                ("SQL", _UPDATE),
            ]
        )
        yield from self._weights(1)
        yield from self._attention(first, self.places)
        yield line("The stream after layer 1:")
        yield self._stream(first.stream)
        yield BLANK
        yield lead(
            "Layer 2, the induction head. ",
            "Its keys are what layer 1 wrote: that is K-composition.",
        )
        yield labelled(
            [
                ("Q, K", "“what I am”, against “before me”"),
                ("V, O", "“what I am”, added to “what I am”"),
                ("SQL", self.select),
            ]
        )
        yield from self._weights(2)
        yield from self._attention(second, self.words)
        yield line("The stream after layer 2:")
        yield self._stream(second.stream)

    def _hard(self) -> Parts:
        trace = self.trace
        yield BLANK
        yield lead(
            "Layer 1. ", "Each position's key is the token before it: that is K-composition."
        )
        yield labelled([("SQL", _UPDATE)])
        yield lead(
            "Layer 2. ", f"The query is {self.labels[-1]}. A key scores 1 if it is equal, else 0."
        )
        yield labelled([("SQL", self.select)])
        cells = (
            [
                self.labels[p - 1],
                str(int(p in trace.match_positions)),
                number(trace.attention[p - 1], 4),
            ]
            for p in self.excerpt.positions[1:]
        )
        yield table(["#", "token", "key", "score", "weight"], self._rows(cells, first=1), [0, 3, 4])
        if len(trace.match_positions) > 1:
            yield line(f"Positions {listed(map(str, trace.match_positions))} share the weight.")
