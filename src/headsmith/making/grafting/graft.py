"""Wipe the learned Q and K, write hand-built ones, tune their gains, and judge on other data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch

from headsmith.analysis.choosing import Chosen
from headsmith.errors import HeadsmithError
from headsmith.heads import Head, names_of
from headsmith.making.grafting.control import against_control
from headsmith.making.grafting.editor import HeadEditor
from headsmith.making.grafting.evaluation import Evaluation
from headsmith.making.grafting.match import PREFIXES, Matcher, Setting
from headsmith.making.grafting.material import gather
from headsmith.making.grafting.shift import graft_shift
from headsmith.models.assembling import save_checkpoint
from headsmith.models.copies import private_copy
from headsmith.probes.documents import TextSource
from headsmith.progress import announce, tracked
from headsmith.results.base import versions_of
from headsmith.results.graft import Graft, HeadSetting, Part, Standing, Trial

_GAINS, _RESTS = (6.0, 12.0), (0.35, 0.55, 0.75)
_NUDGE = 0.2  # of one head's resting level
_MOST_NUDGED = 6
_USED = 0.85  # of the allowed rise in prose loss; the rest is spare, since other prose will differ


def graft(
    chosen: Chosen,
    part: Part,
    prose: TextSource | None,
    allow: float | None,
    out: Path,
) -> Graft:
    source = chosen.experiment.model
    if chosen.by == "score":
        raise HeadsmithError(
            f"{source.name} has no induction circuit to replace. `find` says what it has."
        )
    previous = chosen.previous[:1] if part != "match" else []
    induction = chosen.induction if part != "shift" else []
    recipe = chosen.recipe
    heads, material = [*previous, *induction], gather(source, recipe, prose)
    editor, wiped = HeadEditor(source, heads), HeadEditor(source, heads)
    for head in heads:
        wiped.wipe(head)
    random, notes = np.random.default_rng(recipe.seed), list(material.notes)
    shift = {str(head): graft_shift(editor, head, material.words, random) for head in previous}
    trials: list[Trial] = []
    best = before = limit = None
    if induction:
        before = material.tuning.measure(source)
        usual = before.prose_loss.value
        rise = (
            material.tuning.measure(wiped.model).prose_loss.value - usual
            if allow is None
            else allow
        )
        limit = usual + min(rise, _USED * rise)
        tuner = Tuner(
            Matcher(editor, induction, material, random),
            material.tuning.from_layer(editor.model, min(induction).layer),
            limit,
        )
        best, trials = tuner.tune(induction), tuner.trials
        if trials[best].standing.prose_loss.value > limit:
            notes.append(
                "No setting kept prose within the limit, so this is the one that hurts it least."
            )
    judged = tracked((source, wiped.model, editor.model), "Judging on other words and prose")
    standings = [material.report.measure(model) for model in judged]
    control = (
        against_control(source, editor.model, induction, material, recipe) if induction else None
    )
    save_checkpoint(
        private_copy(editor.model.network, source.name, torch.float32, torch.device("cpu")),
        source.vocabulary.tokenizer,
        out,
    )
    return Graft(
        versions=versions_of(),
        model=source.description,
        out=str(out),
        fingerprint=editor.model.description.fingerprint,
        part=part,
        allow=allow,
        previous_token_heads=names_of(previous),
        induction_heads=names_of(induction),
        kept_keys={
            str(head): names_of(others) for head in heads if (others := editor.sharers(head))
        },
        shift=shift,
        original=standings[0],
        wiped=standings[1],
        grafted=standings[2],
        control=control,
        search_sequences=recipe.sequences,
        probes=material.recipe.describe(material.report.probes),
        prose=material.prose_name,
        field=prose.field if prose else None,
        prose_tokens=int(material.report.sizes.sum()),
        curve=trials,
        chosen=best,
        tuning_original=before,
        prose_limit=limit,
        notes=notes,
    )


class Tuner:
    """Tries one setting for all heads, then moves each head's resting level in turn."""

    def __init__(self, matcher: Matcher, evaluation: Evaluation, limit: float) -> None:
        self.matcher, self.evaluation, self.limit = matcher, evaluation, limit
        self.settings: list[dict[Head, Setting]] = []
        self.trials: list[Trial] = []

    def tune(self, heads: Sequence[Head]) -> int:
        """Leaves the best settings written, and returns their place in `trials`."""
        total = len(PREFIXES) * len(_GAINS) * len(_RESTS) + 2 * len(heads[:_MOST_NUDGED])
        for settings in self._proposals(heads):
            announce("Tuning the match", len(self.trials), total)
            self._write(settings)
            standing = self.evaluation.measure(self.matcher.editor.model)
            self.settings.append(settings)
            described = {
                str(head): HeadSetting(**vars(setting)) for head, setting in settings.items()
            }
            self.trials.append(Trial(settings=described, standing=standing))
        self._write(self.settings[self._best()])
        return self._best()

    def _proposals(self, heads: Sequence[Head]) -> Iterator[dict[Head, Setting]]:
        for values in product(PREFIXES, _GAINS, _RESTS):
            yield dict.fromkeys(heads, Setting(*values))
        for head in heads[:_MOST_NUDGED]:
            start = self.settings[self._best()]
            for nudge in (_NUDGE, -_NUDGE):
                yield start | {head: replace(start[head], rest=round(start[head].rest + nudge, 2))}

    def _write(self, settings: dict[Head, Setting]) -> None:
        for head, setting in settings.items():
            self.matcher.write(head, setting)

    def _best(self) -> int:
        def merit(standing: Standing) -> tuple[float, ...]:
            excess = max(0.0, standing.prose_loss.value - self.limit)
            return -excess, standing.copy_accuracy.value, -standing.prose_loss.value

        return max(range(len(self.trials)), key=lambda n: merit(self.trials[n].standing))
