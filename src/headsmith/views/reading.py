"""What a study of the user's text says, in words that the terminal and the page share."""

from collections.abc import Sequence

from headsmith.results.text import TextStudy
from headsmith.views.text import counted, interval

_FEW_WINDOWS = 5


def extent(study: TextStudy) -> str:
    counts = study.counts
    notes = [counted(counts.cuts, "cut"), f"{counts.skipped:,} empty skipped"]
    if counts.unknown_tokens:
        notes.append(f"{counts.unknown_tokens:,} unknown tokens")
    few = " Intervals are over windows: a longer text or a smaller --window narrows them."
    few = few if counts.windows < _FEW_WINDOWS else ""
    return (
        f"{counted(counts.tokens, 'token')} of {study.source}: "
        f"{counted(counts.documents, 'document')} in {counted(counts.windows, 'window')} of up to "
        f"{study.window} ({', '.join(notes)}). {counts.matched / counts.tokens:.0%} came before, "
        f"and an earlier match predicts {counts.predicted / counts.tokens:.0%}.{few}"
    )


def leading_heads(study: TextStudy, induction: Sequence[str], count: int) -> list[str]:
    return list(induction or sorted(study.heads, key=lambda head: -study.heads[head].induction))[
        :count
    ]


def main_removals(study: TextStudy, count: int) -> list[str]:
    """The groups, then the single heads that matter most."""
    effects = study.effects
    names = [name for name, effect in effects.items() if effect.role != "control"]
    return sorted(
        names, key=lambda n: (effects[n].role != "group", -abs(effects[n].rise.overall.value))
    )[:count]


def learning(study: TextStudy) -> str:
    change, (first, last) = study.loss.late_minus_early, study.late
    if change is None:
        return "The windows are too short to compare the loss early and late in them."
    late, early = (f"{low} to {high}" for low, high in (study.late, study.early))
    said = (
        f"Late minus early is the loss at positions {late} less that at {early}, in the same "
        f"windows: {interval(change)} nats when intact."
    )
    if not first <= 500 <= last:
        return f"{said} The usual measure of in-context learning needs windows of 512 tokens."
    if change.high is not None and change.high < 0:
        return f"{said} That is clearly below zero: the model learns from its context."
    return f"{said} That is not clearly below zero, so it does not show in-context learning."
