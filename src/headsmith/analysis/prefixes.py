"""How many tokens must match, and which heads bring the token before last to those that wait."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from headsmith.analysis.engine import Outcome, judge
from headsmith.analysis.experiment import Experiment
from headsmith.analysis.scores import Scorer
from headsmith.analysis.search import rules
from headsmith.analysis.statistics import clearly_positive, ratio, share
from headsmith.analysis.subjects import Subjects
from headsmith.analysis.wiring import Readers, Source, edge_of
from headsmith.heads import Head, by_layer, parse_head
from headsmith.models.attention import INPUTS
from headsmith.models.model import to_numpy
from headsmith.models.paths import ATTENTION, Paths
from headsmith.models.running import Plan, Recording
from headsmith.probes.prefixes import Prefixes, draw_prefixes
from headsmith.probes.repeats import Recipe
from headsmith.progress import tracked
from headsmith.results.base import Estimate
from headsmith.results.circuit import Edge
from headsmith.results.find import PrefixProbes, PrefixScores


@dataclass(frozen=True)
class PrefixStudy:
    probes: PrefixProbes | None = None
    scores: dict[str, PrefixScores] = field(default_factory=dict)
    # A head's attention at one matching token, as a share of its most at any length.
    at_one: dict[Head, Estimate] = field(default_factory=dict)
    needs: dict[Head, int] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)
    # Attention at one matching token, through one previous-token head ("2.1>3.6") or "all>3.6".
    match_strengths: dict[str, Estimate] = field(default_factory=dict)

    @property
    def carriers(self) -> list[Head]:
        """The most important first."""
        totals: dict[str, float] = defaultdict(float)
        for edge in self.edges:
            totals[edge.source] += edge.effect
        return [parse_head(name) for name in sorted(totals, key=lambda name: -totals[name])]


def study_prefixes(experiment: Experiment, recipe: Recipe, subjects: Subjects) -> PrefixStudy:
    if (prefixes := draw_prefixes(recipe)) is None:
        return PrefixStudy()
    model, heads, lengths = experiment.model, subjects.induction, prefixes.lengths
    sources = [h for h in experiment.heads if h.layer < max(heads).layer and h not in heads]
    patchable = model.proved and sources and not subjects.stand_ins
    patched = len(prefixes.tokens) // 2 if patchable else 0
    wins, attention = [], []
    alone: dict[str, list[np.ndarray]] = defaultdict(list)
    left: dict[Head, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for rows in tracked(model.batches(prefixes.tokens), "Varying how many tokens match"):
        batch, recording = prefixes[rows], Recording()
        scorer = Scorer(model, task := batch.task())
        outcome = Outcome.of(task, judge(model, task, Plan(watch=scorer, record=recording)))
        wins.append(outcome.accuracy.reshape(-1, len(lengths)))
        attention.append(scorer.sums)
        if not model.proved:
            continue
        for pair, values in _through_one_head(experiment, Paths(model, recording), batch, subjects):
            alone[pair].append(values)
        if (first := slice(patched - rows.start)).stop > 0:
            for head, *found in _mismatched(
                Paths(model, recording[first]), batch[first], heads, sources
            ):
                left[head].append((found[0], found[1]))
    accuracy, every = np.concatenate(wins), np.concatenate(attention)
    attends = {head: every[:, *head] for head in heads}  # sequence × length
    means = {head: values.mean(0) for head, values in attends.items()}
    needs = {
        head: lengths[int(np.argmax(mean >= rules.ATTENDS * mean.max()))]
        for head, mean in means.items()
        if mean.max() >= rules.FAINT_PATTERN and not subjects.stand_ins
    }
    edges = [
        edge
        for head, needed in needs.items()
        if needed > 1 and left
        for edge in _carried(head, sources, attends[head][:patched, 1], left[head])
    ]
    strengths = {pair: share(np.concatenate(parts), 1) for pair, parts in alone.items()}
    return PrefixStudy(
        probes=PrefixProbes(
            tokens=prefixes.tokens.tolist(), spares=prefixes.spares.tolist(), patched=patched
        ),
        scores={
            str(length): PrefixScores.of(
                share(accuracy[:, n], 1), {str(h): share(attends[h][:, n], 1) for h in heads}
            )
            for n, length in enumerate(lengths)
        },
        at_one={h: ratio(attends[h][:, 0], attends[h][:, means[h].argmax()]) for h in needs},
        needs=needs,
        edges=edges,
        match_strengths=strengths | {f"all>{h}": share(attends[h][:, 0], 1) for h in heads},
    )


def _readers(
    paths: Paths, batch: Prefixes, heads: Sequence[Head], matched: int
) -> Iterator[Readers]:
    row = slice(batch.query(matched), batch.query(matched) + 1)
    for layer, numbers in by_layer(heads).items():
        yield Readers(paths, layer, numbers, row, batch.keys(matched)[:, None])


def _through_one_head(
    experiment: Experiment, paths: Paths, batch: Prefixes, subjects: Subjects
) -> Iterator[tuple[str, np.ndarray]]:
    """Attention at one matching token, with the other previous-token heads cut from the key."""
    previous = frozenset(subjects.previous)
    cuts = {
        head: Source("", previous - {head}).changes(paths, experiment.means) for head in previous
    }
    for readers in _readers(paths, batch, subjects.induction, 1):
        layer = readers.attention.layer
        for source in (head for head in subjects.previous if head.layer < layer):
            earlier = {step: change for step, change in cuts[source].items() if step < 2 * layer}
            found = readers.intact["key"]
            if earlier:
                found = readers.measure(
                    "key", readers.attention.normed(paths.patched(earlier, layer))
                )
            for number, values in zip(readers.numbers, to_numpy(found).T, strict=True):
                yield f"{source}>{Head(layer, number)}", values


def _mismatched(
    paths: Paths, batch: Prefixes, heads: Sequence[Head], sources: Sequence[Head]
) -> Iterator[tuple[Head, np.ndarray, np.ndarray]]:
    """Each head's attention at the repeat's second token, once its first no longer matches.

    That is in the whole model, by sequence; and then with one earlier head's output taken from
    that run, as (query, key) × source × sequence.
    """
    model, query = paths.model, batch.query(2)
    other = model.record(batch.mismatched().tokens[:, : query + 1], max(heads).layer)
    places = model.tensor(np.c_[np.full_like(batch.source, query), batch.keys(2)])
    ends, donor = paths.at(places), Paths(model, other).at(places).recording.z
    changes = [
        {
            2 * h.layer + ATTENTION: ends.heads_change(
                h.layer, [h.number], donor[h.layer][:, :, [h.number]]
            )
        }
        for h in sources
    ]
    for readers in _readers(paths, batch, heads, 2):
        attention, layer = readers.attention, readers.attention.layer
        # Later positions are masked, so any values will do there.
        stream = torch.cat([other.stream[layer], paths.recording.stream[layer][:, query + 1 :]], 1)
        whole = to_numpy(readers.measure_both(attention.normed(stream)))
        streams = [ends.patched(change, layer) for change in changes if min(change) < 2 * layer]
        each = np.zeros((2, 0, *whole.shape))
        if streams:
            each = to_numpy(readers.measure_at_ends(attention.normed(torch.stack(streams))))
        for n, number in enumerate(readers.numbers):
            yield Head(layer, number), whole[..., n], each[..., n]


def _carried(
    head: Head,
    sources: Sequence[Head],
    intact: np.ndarray,
    batches: Sequence[tuple[np.ndarray, np.ndarray]],
) -> Iterator[Edge]:
    whole, each = (np.concatenate(parts, -1) for parts in zip(*batches, strict=True))
    lost = intact - whole
    if lost.mean() < rules.WON or not clearly_positive(lost):
        return
    for kind, by_source in zip(INPUTS, each, strict=False):
        for source, left in zip(sources, by_source, strict=False):
            part = ratio(intact - left, lost)
            if part.value >= rules.CARRIED and (part.low or 0) > rules.CARRIED / 2:
                yield edge_of(str(source), head, kind, part)
