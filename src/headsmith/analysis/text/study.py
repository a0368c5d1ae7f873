"""Heads on text: each batch runs intact, then once for each set of heads removed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from headsmith.analysis.interventions import removals
from headsmith.analysis.lab import Lab
from headsmith.analysis.text.attending import TextScorer, TextScores
from headsmith.analysis.text.batch import Batch
from headsmith.analysis.text.losses import Losses, Ranges
from headsmith.analysis.text.passages import PassageKeeper
from headsmith.heads import Head, names_of
from headsmith.models.checks import require_finite
from headsmith.models.model import Model, to_numpy
from headsmith.models.running import Plan, Recording
from headsmith.probes.matches import snippet_probes
from headsmith.probes.windows import Corpus, Window, batches
from headsmith.progress import announce
from headsmith.results.text import Curves, TextEffect, TextStudy

_MOST_FOLLOWED = 32  # heads with passages; beyond that a result would quote much of the text


class Removal(NamedTuple):
    heads: Sequence[Head]
    role: Literal["group", "control", "head"]


def _batches(model: Model, windows: Iterable[Window], blank: tuple[int, ...]) -> Iterator[Batch]:
    return (Batch(batch, blank) for batch in batches(windows, model.batch_size))


def _loss(model: Model, batch: Batch, plan: Plan) -> np.ndarray:
    loss, _ = model.judge(batch.tokens, slice(0, len(batch.positions) - 1), plan)
    require_finite(model, loss)
    return to_numpy(loss)


def study(
    lab: Lab,
    corpus: Corpus,
    seed: int,
    removed: Mapping[str, Removal],
    zero: bool = False,
) -> TextStudy:
    """A removed head outputs zero, or its mean over the text."""
    model, counts, ranges = lab.model, corpus.counts, Ranges(corpus.counts.longest_window)
    followed = [removal.heads[0] for removal in removed.values() if removal.role == "head"]
    keepers = {
        head: PassageKeeper(model.vocabulary)
        for head in followed
        if len(followed) <= _MOST_FOLLOWED
    }
    scores, intact, rises = (
        TextScores(lab.heads),
        Losses(ranges),
        {name: Losses(ranges) for name in removed},
    )
    stand_ins = _stand_ins(model, corpus, zero) if removed else {}
    done = 0
    for batch in _batches(model, corpus, corpus.blank):
        announce("Measuring the text", done, counts.windows)
        scorer, recording = TextScorer(model, batch, list(keepers)), Recording()
        loss = _loss(model, batch, Plan(watch=scorer, record=recording if removed else None))
        scores.add(scorer)
        intact.add(batch, loss)
        counts.matched += int((batch.stacked("prefix") > 0).sum())
        counts.predicted += int((batch.stacked("predicted")[:, :-1] & batch.real[:, 1:]).sum())
        for name, (heads, role) in removed.items():
            announce("Measuring the text", done, counts.windows)
            plan = Plan(removals(heads, stand_ins), resume=(recording, min(heads).layer))
            rise = _loss(model, batch, plan) - loss
            rises[name].add(batch, rise)
            if role == "head" and heads[0] in keepers:
                keepers[heads[0]].add(batch, rise, scorer.attended[heads[0]])
        done += len(batch.windows)
    return TextStudy(
        source=corpus.name,
        fingerprint=corpus.fingerprint,
        field=corpus.field,
        window=corpus.size,
        counts=counts,
        heads=scores.by_head(),
        chance=scores.chance(),
        curves=scores.curves(),
        probe_curves=_probe_curves(lab, corpus.size, seed),
        positions=ranges.buckets,
        early=ranges.early,
        late=ranges.late,
        loss=intact.result(),
        effects={
            name: TextEffect(heads=names_of(heads), role=role, rise=rises[name].result())
            for name, (heads, role) in removed.items()
        },
        passages={str(head): keeper.result() for head, keeper in keepers.items()},
    )


def _stand_ins(model: Model, corpus: Corpus, zero: bool) -> dict[int, Tensor]:
    """The probes' mean would invent effects: on them, induction heads are always copying."""
    sums: dict[int, Tensor] = {}
    done, counts = 0, corpus.counts
    positions = counts.tokens + counts.windows * len(model.vocabulary.lead)
    for batch in _batches(model, corpus, corpus.blank):
        announce("Taking each head's mean over the text", done, corpus.counts.windows)
        real = model.tensor(batch.real)
        for layer, z in model.record(batch.tokens).z.items():
            sums[layer] = sums.get(layer, 0) + z[real].sum(0) / positions
        if zero:
            return {layer: 0 * total for layer, total in sums.items()}
        done += len(batch.windows)
    return sums


def _probe_curves(lab: Lab, length: int, seed: int) -> Curves:
    model, vocabulary = lab.model, lab.model.vocabulary
    announce("Measuring the same curves on probes")
    sequences = snippet_probes(vocabulary.start, vocabulary.pool(length), length, seed)
    scores = TextScores(lab.heads)
    for batch in _batches(model, (Window(0, 0, ids) for ids in sequences), (vocabulary.start,)):
        scorer = TextScorer(model, batch)
        model.run(batch.tokens, Plan(watch=scorer, needed=slice(0, 1)))
        scores.add(scorer)
    return scores.curves()
