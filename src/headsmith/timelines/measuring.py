"""Measure one checkpoint. The same function runs in this process and on a Ray worker."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from headsmith.analysis.lab import Lab
from headsmith.analysis.likeness.arrays import excerpt
from headsmith.analysis.likeness.comparison import Comparison
from headsmith.analysis.likeness.identities import diagonal, summed
from headsmith.analysis.scan import head_scores
from headsmith.analysis.subjects import Subjects
from headsmith.errors import HeadsmithError, MachineFault, naming_machine_faults
from headsmith.models.hub import NoWeights
from headsmith.models.isolation import isolated
from headsmith.models.loading import Lineage
from headsmith.probes.repeats import Recipe
from headsmith.progress import listening
from headsmith.results.timeline import Point
from headsmith.timelines.sources import Checkpoint

EXCERPT = 24  # smaller than `find`'s, since there are three for each of hundreds of checkpoints


@dataclass(frozen=True)
class Yardstick:
    """What is the same for every checkpoint."""

    recipe: Recipe
    subjects: Subjects | None  # the heads whose likeness is followed, if any
    lineage: Lineage
    shape: tuple[int, int, int]  # layers, heads, vocabulary
    device: str | None
    dtype: str | None


def gap(checkpoint: Checkpoint, error: HeadsmithError) -> Point:
    note = "It has no weights." if isinstance(error, NoWeights) else str(error)
    return Point(step=checkpoint.step, name=checkpoint.name, status="missing", note=note)


def fetch_and_measure(checkpoint: Checkpoint, yardstick: Yardstick) -> Point:
    try:
        with isolated(), listening(lambda *_: None), checkpoint.fetched(None) as folder:
            return measure(checkpoint, folder, yardstick)
    except NoWeights as error:
        return gap(checkpoint, error)


def measure(checkpoint: Checkpoint, folder: Path, yardstick: Yardstick) -> Point:
    """A checkpoint that cannot be read, or has diverged, is a gap and does not end the run."""
    try:
        with naming_machine_faults():
            return _measure(checkpoint, folder, yardstick)
    except MachineFault:
        raise
    except HeadsmithError as error:
        return gap(checkpoint, error)


def _measure(checkpoint: Checkpoint, folder: Path, yardstick: Yardstick) -> Point:
    model = yardstick.lineage.open(folder, yardstick.device, yardstick.dtype)
    if (model.layers, model.heads, model.vocabulary.size) != yardstick.shape:
        raise HeadsmithError(
            "Its layers, heads or vocabulary are not those of the last checkpoint."
        )
    with model.at_work():
        lab = Lab(model, yardstick.recipe.draw(), record=yardstick.subjects is not None)
        return point_of(lab, checkpoint, yardstick)


def point_of(lab: Lab, checkpoint: Checkpoint, yardstick: Yardstick) -> Point:
    subjects = yardstick.subjects
    parts = _likeness(Comparison(lab, yardstick.recipe.seed, subjects)) if subjects else {}
    return Point(
        step=checkpoint.step,
        name=checkpoint.name,
        status="ok",
        commit=checkpoint.commit,
        fingerprint=lab.model.description.fingerprint,
        induction=lab.score("induction", lab.best("induction")),
        previous_token=lab.score("previous_token", lab.best("previous_token")),
        copy_accuracy=lab.intact.accuracy.mean(),
        loss=lab.intact.loss.mean(),
        likeness={part: score for part, (score, _) in parts.items()},
        heads=head_scores(lab),
        excerpts={part: excerpt(m[:EXCERPT, :EXCERPT]) for part, (_, m) in parts.items()},
    )


def _likeness(work: Comparison) -> dict[str, tuple[float, Tensor]]:
    """The leading head's shift and match, and the copy of all heads together."""
    shift, matrix = work.shifts[work.subjects.previous[0]]
    parts = {"shift": (shift.score, matrix)}
    for part, pairs in (("match", next(iter(work.matches.values()), None)), ("copy", work.copies)):
        if pairs:
            matrix = summed([*pairs.values()]).effective
            parts[part] = diagonal(matrix).share, matrix
    return parts
