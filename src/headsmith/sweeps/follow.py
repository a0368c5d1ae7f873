"""Take the heads from the last checkpoint, then follow them back through the run."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from headsmith.heads import names_of
from headsmith.models.devices import choose_device
from headsmith.models.loading import precision_of
from headsmith.progress import announce
from headsmith.results.base import FORMAT, versions_of
from headsmith.results.timeline import Point, Timeline
from headsmith.sweeps.cluster import joined
from headsmith.sweeps.reference import Reference, TimelineRequest
from headsmith.sweeps.runners import Runner, in_process, on_ray
from headsmith.sweeps.sources import Checkpoint, TrainingRun, find_run
from headsmith.sweeps.store import Slot, slot_in
from headsmith.sweeps.transition import course_of, formed_from, mark_repeats


class Follower:
    def __init__(self, run: TrainingRun, reference: Reference, key: object, runner: Runner) -> None:
        self.run, self.reference, self.key, self.runner = run, reference, key, runner
        self.slots: dict[str, Slot] = {}
        self.points = {reference.point.name: reference.point}

    def open(self, checkpoints: Sequence[Checkpoint]) -> list[Point]:
        waiting = []
        for checkpoint in checkpoints:
            if checkpoint.name not in self.points:
                slot = self.slots[checkpoint.name] = self._slot(checkpoint)
                if saved := slot.get(Point):
                    self._keep(saved)
                else:
                    waiting.append(checkpoint)
        self.runner(waiting, self.reference.settings, self._finish)
        return [self.points[checkpoint.name] for checkpoint in checkpoints]

    def _slot(self, checkpoint: Checkpoint) -> Slot:
        if (folder := self.reference.request.out) is None:
            return Slot()
        return slot_in(folder, f"step-{checkpoint.step}", self.key, checkpoint, checkpoint.stamp())

    def _finish(self, point: Point) -> None:
        if point.status != "missing":  # a gap may be mended
            self.slots[point.name].put(point)
        self._keep(point)

    def _keep(self, point: Point) -> None:
        if point.fingerprint in self.reference.final and self.run.is_early(point.step):
            point = point.model_copy(
                update={"status": "duplicate", "note": "It serves later weights than its own."}
            )
        self.points[point.name] = point
        announce("Measuring checkpoints", len(self.points), len(self.run.checkpoints))

    def bisect(self) -> None:
        """Close in on where the best induction score passes half its final value."""
        last = self.reference.point
        final = last.induction or 0
        if final < formed_from(self.reference.chance.induction):
            self.open(self.run.checkpoints)  # it may have formed anywhere, and been lost again
            return
        between = [checkpoint for checkpoint in self.run.checkpoints if checkpoint.step < last.step]
        anchored = False  # the first sound checkpoint must be seen to lie below
        while between:
            middle = len(between) // 2 if anchored else 0
            (point,) = self.open([between[middle]])
            if point.status != "ok":
                del between[middle]
                continue
            anchored = True
            between = (
                between[:middle] if (point.induction or 0) > final / 2 else between[middle + 1 :]
            )

    def ordered(self) -> list[Point]:
        points = sorted(self.points.values(), key=lambda point: point.step)
        mark_repeats(points)
        return points

    def unplaced(self, points: Sequence[Point]) -> Iterator[str]:
        """A sentence on each model that has no step of its own, and so no place on the curves."""
        found: list[Point] = []
        self.runner(
            self.run.unplaced, replace(self.reference.settings, subjects=None), found.append
        )
        for point in sorted(found, key=lambda point: point.name):
            name = "The model in the folder itself" if point.name == "." else point.name
            same = [p.name for p in points if p.fingerprint == point.fingerprint]
            if point.status == "missing":
                yield f"{name} has no step of its own, and is left out. {point.note}"
            elif same:
                yield f"{name} has the weights of {same[-1]}."
            else:
                yield (
                    f"{name} has no step of its own, so is not on the curves. Its best induction "
                    f"score is {point.induction:.2f}."
                )


def follow(request: TimelineRequest) -> Timeline:
    precision_of(request.dtype)  # now, or a slip in either would be blamed on a checkpoint
    choose_device(request.device)
    run = find_run(request.source, request.revisions)
    with ExitStack() as stack:
        scratch = None
        if request.out and not run.checkpoints[0].local:
            scratch = request.out / ".headsmith-downloads"
            shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
            scratch.mkdir(parents=True)
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        runner = (
            on_ray(stack.enter_context(joined(request.ray))) if request.ray else in_process(scratch)
        )
        reference = Reference(run, request, scratch)
        subjects, versions = reference.subjects, versions_of()
        model = reference.model
        key = (
            FORMAT,
            reference.probes,
            reference.labels,
            reference.settings.subjects,
            model.dtype,
            model.device,
            versions,
        )
        follower = Follower(run, reference, key, runner)
        if request.refine:
            follower.bisect()
        else:
            follower.open(run.checkpoints)
        points = follower.ordered()
        notes = [*follower.unplaced(points), *run.notes, *reference.notes]
    not_opened = len(run.checkpoints) - len(points)
    course = course_of(points, reference.chance.induction, not_opened)
    return Timeline(
        versions=versions,
        model=model,
        source=request.source,
        revisions=request.revisions,
        refined=request.refine,
        scores_only=reference.scores_only,
        probes=reference.probes,
        chance=reference.chance,
        previous_token_heads=names_of(subjects.previous),
        induction_heads=names_of(subjects.induction),
        stand_ins=subjects.stand_ins,
        copy_among="vocabulary",
        token_labels=reference.labels,
        checkpoints=points,
        not_opened=not_opened,
        **vars(replace(course, summary=[*course.summary, *notes])),
    )
