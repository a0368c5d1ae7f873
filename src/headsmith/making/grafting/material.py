"""What a graft is fitted and tuned on, and, kept apart from that, what it is judged on."""

from dataclasses import dataclass, replace
from importlib.resources import files

import numpy as np

from headsmith.errors import HeadsmithError
from headsmith.making.grafting.evaluation import Evaluation
from headsmith.models.model import Model
from headsmith.probes.documents import TextSource
from headsmith.probes.matches import snippet_probes
from headsmith.probes.prefixes import Prefixes, draw_prefixes
from headsmith.probes.repeats import Probes, Purpose, Recipe
from headsmith.probes.windows import Corpus

_WINDOW, _MOST_WINDOWS, _LEAST_TOKENS = 256, 16, 200  # of prose, for each of the two uses
_FIT_WORDS = 6400
_SEQUENCES, _REPORT_SEQUENCES = 16, 32


@dataclass(frozen=True)
class Material:
    words: np.ndarray
    kept_out: np.ndarray
    tuning: Evaluation
    report: Evaluation
    recipe: Recipe  # of the report's probes
    prose_name: str
    notes: list[str]


def gather(model: Model, recipe: Recipe, source: TextSource | None) -> Material:
    prose_name, (fit_prose, report_prose), notes = _prose(model, recipe, source)
    wide, pool = model.vocabulary.common(_FIT_WORDS), recipe.pool
    kept_out = np.setdiff1d(pool.ids[::2], np.concatenate(fit_prose))
    if len(wide) < 2 * model.width or len(kept_out) < 2 * recipe.length + recipe.fillers:
        notes.append(
            "The vocabulary is too small to keep words out of the fit; only distances are new."
        )
        kept_out, words, near = pool.ids, wide, pool.ids
    else:
        words, near = np.setdiff1d(wide, kept_out), np.setdiff1d(pool.ids, kept_out)
    # Every distance in tuning is shorter than any in the report.
    fillers = min(recipe.fillers, recipe.length // 3)
    shorter = replace(
        recipe,
        pool=replace(pool, ids=near),
        length=max(2, recipe.length - fillers - 1),
        fillers=fillers,
    )
    judged = replace(recipe, pool=replace(pool, ids=kept_out))
    return Material(
        words=words,
        kept_out=np.setdiff1d(kept_out, words),
        tuning=Evaluation(shorter.draw(Purpose.DONOR, _SEQUENCES), near, fit_prose, {}),
        report=Evaluation(
            judged.draw(Purpose.CONFIRM, max(recipe.sequences, _REPORT_SEQUENCES)),
            kept_out,
            report_prose,
            _other_tests(model, recipe, judged),
        ),
        recipe=judged,
        prose_name=prose_name,
        notes=notes,
    )


def _other_tests(model: Model, usual: Recipe, unseen: Recipe) -> dict[str, Probes | Prefixes]:
    others = usual.on_other_tokens(model.vocabulary)
    recipes = {"usual": usual} | {one.pool.name: one for one in others if one.pool.name == "rare"}
    tests: dict[str, Probes | Prefixes] = {
        name: one.draw(Purpose.CONFIRM, _SEQUENCES) for name, one in recipes.items()
    }
    if prefixes := draw_prefixes(replace(unseen, sequences=_SEQUENCES)):
        tests["one_token"] = replace(
            prefixes, tokens=prefixes.tokens[:, : prefixes.query(1) + 1], lengths=[1]
        )
    return tests


Halves = tuple[list[np.ndarray], list[np.ndarray]]


def _prose(
    model: Model, recipe: Recipe, source: TextSource | None
) -> tuple[str, Halves, list[str]]:
    size, vocabulary = min(_WINDOW, model.context or _WINDOW), model.vocabulary
    if source is not None:
        windows, skipped = _windows(model, source, size, 2 * _MOST_WINDOWS)
        halves = windows[: len(windows) // 2], windows[len(windows) // 2 :]
        if min(sum(map(len, half)) for half in halves) < _LEAST_TOKENS:
            raise HeadsmithError(
                f"{source.name} is too short to fit on one half and judge on the other. Give "
                f"--prose at least {2 * size} tokens."
            )
        return (
            source.name,
            halves,
            [f"The last {skipped:,} tokens of the prose were not used."] if skipped else [],
        )
    text = (files(__package__) / "prose.txt").read_text("utf-8")
    if vocabulary.tokenizer is not None:
        ids = vocabulary.body(text)
        if ids.count(vocabulary.unknown or -1) < len(ids) / 10:
            # Dealt out in turn, so that a limit which is met on the one holds on the other.
            windows, _ = _windows(model, TextSource([text]), size, 3 * _MOST_WINDOWS // 2)
            return "the package's own prose", (windows[2::3], windows[::3] + windows[1::3]), []
    fit, report = (
        snippet_probes(vocabulary.start, recipe.pool.ids, size, recipe.seed + n) for n in (0, 1)
    )
    return (
        "generated sequences",
        (fit, report),
        ["The model cannot read English, so generated sequences stand in for prose."],
    )


def _windows(
    model: Model, source: TextSource, size: int, most: int
) -> tuple[list[np.ndarray], int]:
    corpus = Corpus(source, model.vocabulary, size)
    try:
        windows = [window.tokens for window, _ in zip(corpus, range(most), strict=False)]
    finally:
        corpus.close()
    used = sum(len(window) - len(model.vocabulary.lead) for window in windows)
    return [window for window in windows if len(window) > 1], corpus.counts.tokens - used
