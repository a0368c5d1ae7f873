"""Take the heads from the last checkpoint, then follow them back through the run."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from headsmith.analysis.choosing import choose
from headsmith.analysis.lab import Lab
from headsmith.analysis.likeness.compare import stand_ins
from headsmith.analysis.likeness.contexts import TOKENS
from headsmith.analysis.scan import chance_of
from headsmith.errors import HeadsmithError
from headsmith.heads import names_of
from headsmith.models.checkpoint import read_tokenizer
from headsmith.models.hub import NoWeights
from headsmith.models.loading import open_model
from headsmith.models.model import Model
from headsmith.probes.repeats import Settings
from headsmith.progress import announce
from headsmith.results.base import versions_of
from headsmith.results.timeline import Point, Timeline
from headsmith.timelines.measuring import EXCERPT, Yardstick
from headsmith.timelines.runners import Runner, in_process, on_ray
from headsmith.timelines.sources import Checkpoint, Run, find_run
from headsmith.timelines.store import Store
from headsmith.timelines.transition import FORMED, Story


@dataclass(frozen=True)
class Request:
    source: str
    revisions: list[str] | None
    refine: bool
    scores_only: bool
    out: Path | None
    ray: str | None
    settings: Settings
    tokenizer: Any
    device: str | None
    dtype: str | None


class Reference:
    """The last sound checkpoint. It settles the probes, the tokenizer and the heads to follow."""

    def __init__(self, run: Run, request: Request, scratch: Path | None) -> None:
        self.request, self.tokenizer = request, request.tokenizer
        self.final: set[str] = set()  # fingerprints of the final weights
        if run.main:
            with suppress(NoWeights), run.main.fetched(scratch) as folder:
                self.final.add(self._open(run.main, folder).description.fingerprint)
        faults = []
        for checkpoint in reversed(run.checkpoints):
            try:
                with checkpoint.fetched(scratch) as folder:
                    if fault := self._adopt(run, checkpoint, folder):
                        faults.append(fault)
                        continue
                    return
            except NoWeights as error:
                faults.append(str(error))
        raise HeadsmithError(f"No checkpoint of {request.source} can be used. {faults[0]}")

    def _open(self, checkpoint: Checkpoint, folder: Path) -> Model:
        # The Trainer often keeps the tokenizer only beside its checkpoints.
        for place in [folder, *[folder.parent] * checkpoint.local]:
            self.tokenizer = self.tokenizer or read_tokenizer(place, checkpoint.name)
        return open_model(folder, self.tokenizer, None, self.request.device, self.request.dtype)

    def _adopt(self, run: Run, checkpoint: Checkpoint, folder: Path) -> str | None:
        """Why this checkpoint will not do, if it will not."""
        request = self.request
        try:
            model = self._open(checkpoint, folder)
        except HeadsmithError as error:
            return str(error)
        fingerprint = model.description.fingerprint
        if fingerprint in self.final and run.is_early(checkpoint.step):
            return f"{checkpoint.name} serves the final weights, and not its own."
        self.final.add(fingerprint)
        self.checkpoint = checkpoint
        where = {"revision": checkpoint.name, "commit": None if checkpoint.local else folder.name}
        self.model = model.description.model_copy(update={"id": request.source, **where})
        recipe = request.settings.fitted(model.vocabulary, model.context)
        with model.at_work():
            chosen = None if request.scores_only else choose(model, recipe, None)
            lab = chosen.lab if chosen else Lab(model, recipe.draw(), record=False)
        self.subjects = (
            stand_ins(lab, chosen.previous, chosen.induction) if chosen else stand_ins(lab)
        )
        self.subjects = replace(self.subjects, stand_ins=not chosen or chosen.by == "score")
        subjects = self.subjects if chosen else None
        shape = (model.layers, model.heads, model.vocabulary.size)
        self.yardstick = Yardstick(
            recipe, subjects, self.tokenizer, shape, request.device, request.dtype
        )
        self.probes, self.chance = recipe.describe(lab.probes), chance_of(lab)
        self.labels = [
            model.vocabulary.labels([i])[0]
            for i in model.vocabulary.pool(TOKENS)[:EXCERPT].tolist()
        ]
        return None


class Follower:
    def __init__(self, run: Run, reference: Reference, store: Store, runner: Runner) -> None:
        self.run, self.reference, self.store, self.runner = run, reference, store, runner
        self.points: dict[str, Point] = {}

    def open(self, checkpoints: Sequence[Checkpoint]) -> list[Point]:
        waiting = []
        for checkpoint in checkpoints:
            if checkpoint.name not in self.points:
                if saved := self.store.get(checkpoint):
                    self._keep(saved)
                else:
                    waiting.append(checkpoint)
        for point in self.runner(waiting, self.reference.yardstick):
            self.store.put(point)
            self._keep(point)
        return [self.points[checkpoint.name] for checkpoint in checkpoints]

    def _keep(self, point: Point) -> None:
        reference = self.reference
        if (
            point.fingerprint in reference.final
            and point.name != reference.checkpoint.name
            and self.run.is_early(point.step)
        ):
            point = point.model_copy(
                update={"status": "duplicate", "note": "It serves later weights than its own."}
            )
        self.points[point.name] = point
        announce("Measuring checkpoints", len(self.points), len(self.run.checkpoints))

    def bisect(self) -> None:
        """Close in on where the best induction score passes half its final value."""
        last = self.reference.checkpoint
        final = self.open([last])[0].induction or 0
        between = [checkpoint for checkpoint in self.run.checkpoints if checkpoint.step < last.step]
        anchored = False  # the first sound checkpoint must be seen to lie below
        while between and final >= FORMED:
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
        for before, point in pairwise(point for point in points if point.status == "ok"):
            if before.fingerprint == point.fingerprint:
                point.note = f"Its weights are those of {before.name}."
        return points


def follow(request: Request) -> Timeline:
    run = find_run(request.source, request.revisions)
    with ExitStack() as stack:
        scratch = None
        if request.out and run.main:
            scratch = request.out / ".headsmith-downloads"
            shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
            scratch.mkdir(parents=True)
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        runner = stack.enter_context(on_ray(request.ray)) if request.ray else in_process(scratch)
        reference = Reference(run, request, scratch)
        subjects, versions = reference.subjects, versions_of()
        model = reference.model
        key = (reference.probes, reference.yardstick.subjects, model.dtype, model.device, versions)
        follower = Follower(run, reference, Store(request.out, key), runner)
        if request.refine:
            follower.bisect()
        else:
            follower.open(run.checkpoints)
    points = follower.ordered()
    if not any(point.status == "ok" for point in points):
        raise HeadsmithError(f"No checkpoint could be measured. {points[-1].note}")
    return Timeline(
        versions=versions,
        model=model,
        source=request.source,
        revisions=request.revisions,
        refined=request.refine,
        scores_only=request.scores_only,
        probes=reference.probes,
        chance=reference.chance,
        previous_token_heads=names_of(subjects.previous),
        induction_heads=names_of(subjects.induction),
        stand_ins=subjects.stand_ins,
        token_labels=reference.labels,
        checkpoints=points,
        not_opened=len(run.checkpoints) - len(points),
        **vars(Story(points, request.refine)),
    )
