"""A training run's curve."""

from headsmith.results.train import Training
from headsmith.views import summaries
from headsmith.views.terminal.pieces import BLANK, Parts, lead, line, table, thinned
from headsmith.views.text import number


def parts(training: Training) -> Parts:
    yield lead(training.out, f": {summaries.training(training)}")
    rows = [
        [str(p.step), *map(number, (p.loss, p.previous_token, p.induction, p.copy_accuracy))]
        for p in thinned(training.curve, 11)
    ]
    yield from (
        BLANK,
        table(["step", "loss", "previous token", "induction", "copy accuracy"], rows, range(5)),
        BLANK,
    )
    yield line("Scores are the best head's. Give this folder to `find` or to `timeline`.", "dim")
