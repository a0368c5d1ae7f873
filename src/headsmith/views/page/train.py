"""A training run's curves."""

from headsmith.results.train import Training
from headsmith.views import summaries
from headsmith.views.figures.growth import over_steps
from headsmith.views.page import common
from headsmith.views.page.blocks import Document, Figure, Row, Section, Table


def document(training: Training) -> Document:
    records = [{common.spoken(name): value for name, value in point} for point in training.curve]
    steps = [point.step for point in training.curve]
    scores = {
        name: [r[name] for r in records]
        for name in ("previous token", "induction", "copy accuracy")
    }
    figures = [
        Figure(
            "loss",
            over_steps(steps, {"loss": [r["loss"] for r in records]}, "loss, nats"),
            "The training loss.",
        ),
        Figure(
            "scores",
            over_steps(steps, scores, "score"),
            "The best heads' scores, and copy accuracy, on default probes.",
        ),
    ]
    return Document(
        "Training a small model",
        f"{training.out}: {summaries.training(training)}",
        [
            Section(
                "answer",
                "The run",
                [Row(figures), Table("curve", records, folded="Every checkpoint")],
            ),
            common.repeat_section(
                training, ["--out", training.out, *common.as_options(training.options)]
            ),
        ],
    )
