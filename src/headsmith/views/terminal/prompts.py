"""The heads on the user's own prompts."""

from statistics import median

from headsmith.results.circuit import Circuit
from headsmith.results.prompts import PromptStudy
from headsmith.views import prompts as words
from headsmith.views.terminal.pieces import BLANK, Parts, lead, line, table
from headsmith.views.text import interval, number

_SHOWN = 12


def prompt_parts(
    study: PromptStudy | None, circuit: Circuit | None = None, zero: bool = False
) -> Parts:
    if study is None:
        return
    yield from (BLANK, lead("On your prompts. ", words.extent(study)))
    if circuit:
        yield line(words.answer(study), "bold")
    effects = [
        study.details[name] for name in study.largest(len(study.details) if circuit else _SHOWN)
    ]
    rows = [
        [words.label(e, circuit), interval(e.change), words.percent(e.share), interval(e.accuracy)]
        for e in effects
    ]
    if changes := [control.change.value for control in study.controls]:
        rows += [
            ["controls: median", number(median(changes))],
            ["controls: worst", number(min(changes))],
        ]
    if rows:
        yield from (BLANK, table(["removed", "change", "share lost", "accuracy"], rows, [1, 2, 3]))
        more = len(study.details) - len(effects)
        yield line(words.method(study, zero) + (f" --json has {more} more." if more else ""), "dim")
    for kind, case in words.cases(study):
        if case in (study.most_hurt[0], study.least_hurt[0]):
            yield lead(
                f"{kind.capitalize()} ",
                f"(no. {case.number}, {case.change:+z.2f}): {case.prompt} → {case.answer.strip()}",
            )
