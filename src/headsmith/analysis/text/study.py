"""Heads on text: each batch runs intact, then once for each set of heads removed."""

from collections.abc import Iterator, Mapping
from itertools import chain

from headsmith.analysis.engine import Means, Removal, judge, judge_each, means_over
from headsmith.analysis.experiment import Experiment
from headsmith.analysis.scores import Scorer
from headsmith.analysis.text.attending import FollowingScorer, TextScores
from headsmith.analysis.text.losses import Losses, Ranges
from headsmith.analysis.text.passages import PassageKeeper
from headsmith.heads import names_of
from headsmith.models.intervention import Baseline, without
from headsmith.models.model import Model
from headsmith.models.running import Plan, Recording
from headsmith.probes.matches import snippet_probes
from headsmith.probes.pools import COMMON
from headsmith.probes.repeats import Recipe
from headsmith.probes.windows import Corpus, Window, WindowBatch, window_batches
from headsmith.progress import announce
from headsmith.results.text import Curves, TextEffect, TextStudy

# Removals with passages, and heads with them where nothing is removed. With more, a result would
# quote much of the text.
_MOST_QUOTED, _SCANNED = 32, 5


def _batches(model: Model, corpus: Corpus, activity: str) -> Iterator[tuple[WindowBatch, int]]:
    """Each with the number of windows that came before it."""
    done = 0
    for batch in window_batches(corpus, corpus.blank, model.batch_size):
        announce(activity, done, corpus.counts.windows)
        yield batch, done
        done += len(batch.windows)


def text_means(model: Model, corpus: Corpus) -> Means:
    """The probes' mean would invent effects: on them, induction heads are always copying."""
    batches = _batches(model, corpus, "Taking each head's mean over the text")
    return means_over(model, (batch.task for batch, _ in batches))


def study_text(
    experiment: Experiment,
    corpus: Corpus,
    recipe: Recipe,
    removed: Mapping[str, Removal],
    means: Baseline = None,
    scale: float = 0.0,
) -> TextStudy:
    model, counts, ranges = experiment.model, corpus.counts, Ranges(corpus.counts.longest_window)
    followed = {name: heads for name, (heads, role) in removed.items() if role != "control"}
    if not removed:
        ranked = sorted(experiment.heads, key=lambda head: -experiment.score("induction", head))
        followed = {str(head): [head] for head in ranked[:_SCANNED]}
    keepers = {name: PassageKeeper() for name in followed}
    changes = {name: without(removal.heads, scale) for name, removal in removed.items()}
    scores, intact = TextScores(experiment.heads), Losses(ranges)
    rises = {change: Losses(ranges) for change in changes.values()}
    for batch, done in _batches(model, corpus, "Measuring the text"):
        task, recording = batch.task, Recording()
        scorer = FollowingScorer(model, task, chain(*followed.values()))
        loss = judge(model, task, Plan(watch=scorer, record=recording if removed else None)).loss
        scores.add(scorer)
        intact.add(batch, batch.by_position(loss))
        counts.matched += int(batch.matched.sum())
        counts.predicted += int(batch.predicted.sum())
        for change, judged in judge_each(model, task, recording, rises, means):
            announce("Measuring the text", done, counts.windows)
            rise = batch.by_position(judged.loss - loss)
            rises[change].add(batch, rise)
            for name in (name for name in followed if changes[name] == change):
                keepers[name].add(batch, scorer.surest(followed[name]), rise)
        for name in () if removed else followed:
            keepers[name].add(batch, scorer.surest(followed[name]), None)
    effects = {
        name: TextEffect(heads=names_of(heads), role=role, rise=rises[changes[name]].result())
        for name, (heads, role) in removed.items()
    }
    quoted = sorted(followed, key=lambda n: -abs(effects[n].rise.overall.value) if removed else 0)
    return TextStudy(
        source=corpus.name,
        fingerprint=corpus.fingerprint,
        field=corpus.field,
        window=corpus.size,
        counts=counts,
        heads=scores.by_head(),
        chance=scores.chance(),
        curves=scores.curves(),
        probe_curves=_probe_curves(experiment, corpus.size, recipe),
        positions=ranges.buckets,
        early=ranges.early,
        late=ranges.late,
        loss=intact.result(),
        effects=effects,
        passages={name: keepers[name].result(model.vocabulary) for name in quoted[:_MOST_QUOTED]},
    )


def _probe_curves(experiment: Experiment, length: int, recipe: Recipe) -> Curves:
    model, vocabulary = experiment.model, experiment.model.vocabulary
    announce("Measuring the same curves on probes")
    ids = vocabulary.common(length) if recipe.pool.name == COMMON else recipe.pool.ids
    sequences = snippet_probes(vocabulary.start, ids, length, recipe.seed)
    scores = TextScores(experiment.heads)
    windows = (Window(0, 0, ids) for ids in sequences)
    for batch in window_batches(windows, (vocabulary.start,), model.batch_size):
        scorer, one = Scorer(model, batch.task), tuple(index[:1] for index in batch.task.scored)
        model.final_state(batch.task.tokens, one, Plan(watch=scorer))
        scores.add(scorer)
    return scores.curves()
