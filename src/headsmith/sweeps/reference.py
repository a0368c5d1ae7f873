"""The last sound checkpoint. It settles the probes, the tokenizer and the heads to follow."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headsmith.analysis.choosing import choose
from headsmith.analysis.experiment import run_experiment
from headsmith.analysis.likeness.arrays import sample
from headsmith.analysis.scan import chance_of
from headsmith.analysis.subjects import best_scoring
from headsmith.errors import HeadsmithError, MachineFault, naming_machine_faults
from headsmith.models.checkpoint import given_tokenizer, read_tokenizer
from headsmith.models.checks import prove_weights
from headsmith.models.hub import NoWeights
from headsmith.models.loading import Lineage, open_model
from headsmith.models.model import Model
from headsmith.probes.repeats import Settings
from headsmith.sweeps.measuring import EXCERPT, RunSettings, point_of
from headsmith.sweeps.sources import Checkpoint, TrainingRun


@dataclass(frozen=True, kw_only=True)
class TimelineRequest:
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
    def __init__(self, run: TrainingRun, request: TimelineRequest, scratch: Path | None) -> None:
        self.request, self.tokenizer = request, given_tokenizer(request.tokenizer)
        self.final: set[str] = set()  # fingerprints of the final weights
        if run.main:
            with suppress(NoWeights), run.main.fetched(scratch, tokenizer=True) as folder:
                self.final.add(self._open(run.main, folder).description.fingerprint)
        faults = []
        for checkpoint in reversed(run.checkpoints):
            try:
                with checkpoint.fetched(scratch, not self.tokenizer) as folder:
                    if not (fault := self._try(run, checkpoint, folder)):
                        return
            except NoWeights as error:
                fault = str(error)
            faults.append(fault)
        raise HeadsmithError(f"No checkpoint of {request.source} can be used. {faults[0]}")

    def _open(self, checkpoint: Checkpoint, folder: Path) -> Model:
        for place in (folder, folder.parent) if checkpoint.local else (folder,):
            self.tokenizer = self.tokenizer or read_tokenizer(place, checkpoint.name)
        return open_model(folder, self.tokenizer, None, self.request.device, self.request.dtype)

    def _try(self, run: TrainingRun, checkpoint: Checkpoint, folder: Path) -> str | None:
        """Why this checkpoint will not do, if it will not."""
        try:
            with naming_machine_faults():
                model = self._open(checkpoint, folder)
        except MachineFault:
            raise
        except HeadsmithError as error:
            return str(error)
        fingerprint = model.description.fingerprint
        if fingerprint in self.final and run.is_early(checkpoint.step):
            return f"{checkpoint.name} serves the final weights, and not its own."
        self.final.add(fingerprint)
        with model.at_work():
            self._adopt(model, checkpoint, folder)
        return None

    def _adopt(self, model: Model, checkpoint: Checkpoint, folder: Path) -> None:
        request, vocabulary = self.request, model.vocabulary
        recipe = request.settings.fitted(vocabulary, model.context)
        self.scores_only = request.scores_only or not prove_weights(model, recipe.draw().positions)
        self.notes = []
        if model.unproved:
            self.notes.append(f"There is no shift, match or copy, because {model.unproved}")
        if self.scores_only:
            experiment = run_experiment(model, recipe.draw(), record=False)
            self.subjects = best_scoring(experiment)
        else:
            chosen = choose(model, recipe, None)
            recipe, experiment, self.subjects = chosen.recipe, chosen.experiment, chosen.subjects
        self.settings = RunSettings(
            recipe=recipe,
            subjects=None if self.scores_only else self.subjects,
            lineage=Lineage.of(model, folder),
            shape=(model.layers, model.heads, vocabulary.size),
            device=request.device,
            dtype=request.dtype,
        )
        self.point = point_of(experiment, checkpoint, self.settings)
        where = {"id": request.source, "revision": checkpoint.name, "commit": self.point.commit}
        self.model = model.description.model_copy(update=where)
        self.probes, self.chance = recipe.describe(experiment.probes), chance_of(experiment)
        ids = recipe.pool.compared
        self.labels = vocabulary.separate_labels(ids[sample(len(ids), recipe.seed, EXCERPT)])
