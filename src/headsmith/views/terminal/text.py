"""The heads on the user's own text."""

from collections.abc import Sequence
from statistics import median

from rich.table import Table
from rich.text import Text

from headsmith.results.text import Curve, Passage, TextLoss, TextStudy
from headsmith.views import reading
from headsmith.views.terminal.pieces import BLANK, Parts, lead, line, score_table, table
from headsmith.views.text import inert, interval, number

_MARKS = {
    "attended": ("⟨", "⟩", "yellow"),
    "current": ("[", "]", "bold cyan"),
    "next": (" →", "", "bold"),
}


def text_parts(
    study: TextStudy | None, induction: Sequence[str] = (), previous: Sequence[str] = ()
) -> Parts:
    if study is None:
        return
    heads = reading.leading_heads(study, induction, 5)
    previous = previous or [max(study.heads, key=lambda head: study.heads[head].previous_token)]
    yield from (BLANK, lead("On your text. ", reading.extent(study)), BLANK)
    yield score_table({head: study.heads[head] for head in (*heads, *previous)}, study.chance)
    for name, title in (("by_prefix", "match length from"), ("by_distance", "distance from")):
        yield from (
            BLANK,
            _curves(
                title, getattr(study.curves, name), getattr(study.probe_curves, name), heads[:3]
            ),
        )
    yield from (BLANK, _losses(study), line(reading.learning(study), "dim"))
    if shown := [
        head for head in dict.fromkeys((*heads, *study.passages)) if head in study.passages
    ][:3]:
        yield from (BLANK, line("Passages: ⟨attended⟩, [current] → the token to predict", "dim"))
    for head in shown:
        for verb, passages in dict(study.passages[head]).items():
            yield from (_passage(f"{head} {verb}", passage) for passage in passages[:1])


def _curves(title: str, text: Curve, probes: Curve, heads: Sequence[str]) -> Table:
    buckets = sorted({*text.buckets, *probes.buckets})

    def cells(curve: Curve, values: Sequence[float]) -> list[str]:
        return [
            number(dict(zip(curve.buckets, values, strict=True)).get(start)) for start in buckets
        ]

    rows = [
        [f"{head} {where}", *cells(curve, curve.heads[head])]
        for head in heads
        for where, curve in (("text", text), ("probes", probes))
    ]
    rows.append(["chance, text", *cells(text, text.chance)])
    headers = list(map(str, buckets))
    return table([title, *headers], rows, range(1, len(buckets) + 1))


def _losses(study: TextStudy) -> Table:
    def cells(loss: TextLoss) -> list[str]:
        return [interval(loss.predicted), interval(loss.rest), interval(loss.late_minus_early)]

    rows = [["intact", *cells(study.loss)]]
    rows += [
        [f"without {name}", *cells(study.effects[name].rise)]
        for name in reading.main_removals(study, 6)
    ]
    if controls := [effect.rise for effect in study.effects.values() if effect.role == "control"]:
        parts = [
            [e.value for c in controls if (e := getattr(c, name))]
            for name in ("predicted", "rest", "late_minus_early")
        ]
        for label, pick in (("median", median), ("max", max)):
            rows.append(
                [
                    f"controls: {label}",
                    *(number(pick(values) if values else None) for values in parts),
                ]
            )
    return table(
        ["loss or rise, nats", "a match predicts", "the rest", "late − early"], rows, [1, 2, 3]
    )


def _passage(label: str, passage: Passage) -> Text:
    text = lead(label, f" ({passage.nats:+.2f}): ")
    for piece in passage.pieces:
        before, after, style = _MARKS.get(piece.mark, ("", "", ""))
        text.append(f"{before}{inert(piece.text)}{after}", style)
    return text
