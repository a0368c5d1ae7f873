"""Edges: replace one source by its mean in one input of one head, and see what that head loses.

Every earlier head, MLP or mixer, and the embedding, is tried. No layer is run again: the head's own
attention is recomputed from its weights, so it has a private key even where heads share one.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.direct import Readout
from headsmith.analysis.engine import Means
from headsmith.analysis.experiment import Experiment
from headsmith.analysis.scores import Scorer
from headsmith.analysis.statistics import ratios
from headsmith.heads import Head, by_layer, parse_head
from headsmith.models.attention import INPUTS
from headsmith.models.intervention import without
from headsmith.models.model import Model, to_numpy
from headsmith.models.paths import ATTENTION, Paths, wide_parts
from headsmith.models.running import Plan
from headsmith.probes.task import KINDS_OF_KEY, Role
from headsmith.progress import announce, tracked
from headsmith.results.base import Estimate
from headsmith.results.circuit import Edge, Input

Shares = dict[Head, dict[Input, dict[str, Estimate]]]  # head, input, source → the share lost
_PATCHED_TOGETHER = 1 << 20  # entries of the stream: about what stays in a processor's cache


@dataclass(frozen=True)
class Source:
    """One or more parts of the model, patched together."""

    name: str
    heads: frozenset[Head] = frozenset()
    parts: tuple[str, ...] = ()  # the embedding, MLPs or mixers
    spare_start: bool = False  # leave position 0 out of their mean and of their patch

    def changes(self, paths: Paths, means: Means) -> dict[int, Tensor]:
        changes = {
            2 * layer + ATTENTION: paths.heads_change(layer, numbers, means.z[layer][numbers])
            for layer, numbers in by_layer(self.heads).items()
        }
        for part in self.parts:
            write, mean, step = paths.write(part), means.writes[part], wide_parts(paths.model)[part]
            if self.spare_start:
                positions = write.shape[1]  # the start token's write is the same in every sequence
                mean = ((positions * mean - write[0, 0]) / (positions - 1)).repeat(positions, 1)
                mean[0] = write[0, 0]
            changes[step] = mean - write + changes.get(step, 0)
        return changes


def _wide_sources(model: Model, before: int) -> list[Source]:
    return [Source(part, parts=(part,)) for part, n in wide_parts(model).items() if n < 2 * before]


class Readers:
    """The heads of one layer whose inputs are patched. Measures are … × sequence × head."""

    def __init__(
        self, paths: Paths, layer: int, numbers: list[int], rows: slice, expected: np.ndarray
    ) -> None:
        """`expected` is sequence × row: the key that each query in `rows` should attend to."""
        self.attention, self.numbers, self.rows = paths.attention(layer), numbers, rows
        keys = paths.model.tensor(expected)
        self.expected = keys[:, None, :, None].expand(-1, len(numbers), -1, -1)
        self.normed = self.attention.normed(paths.recording.stream[layer])
        self.queries, self.keys = self._queries(self.normed), self._keys(self.normed)
        score = self._score(self.queries, self.keys)
        self.intact: dict[Input, Tensor] = {"query": score, "key": score}

    def add_values(self, readout: Readout, mean: Tensor) -> None:
        directions = readout.of_layer(self.attention.layer)[:, :, self.numbers].transpose(1, 2)
        self.at_mean = (directions * mean[self.numbers, None]).sum((2, 3))
        directions = self.attention.gated(directions, self.normed[:, self.rows], self.numbers)
        self.by_key = self._pattern(self.queries, self.keys).mT @ directions
        self.intact["value"] = self.measure("value", self.normed)

    def measure(self, kind: Input, normed: Tensor) -> Tensor:
        """With this input alone read from `normed`: the score, or for a value the direct effect."""
        if kind == "query":
            return self._score(self._queries(normed), self.keys)
        if kind == "key":
            return self._score(self.queries, self._keys(normed))
        values = self.attention.project("value", normed, self.numbers)
        return (values * self.by_key).sum((-2, -1)) - self.at_mean

    def measure_both(self, normed: Tensor) -> Tensor:
        return self._score(self._queries(normed), self._keys(normed))

    def measure_at_ends(self, normed: Tensor) -> Tensor:
        """For one row: the score with its query read from `normed`, and with its expected key.

        `normed` is source × sequence × (that row, its expected key) × width.
        """
        attention, numbers, places = self.attention, self.numbers, self.expected
        # Sources stand in for rows, so that the keys are not copied for each.
        query, key = (
            attention.project(kind, normed[:, :, end].transpose(0, 1), numbers)
            for end, kind in enumerate(INPUTS[:2])
        )
        query = attention.rotate("query", query, self.rows)
        key = attention.rotate("key", key, places[..., 0])
        by_query = attention.scores(query, self.keys, numbers, self.rows)
        intact = attention.scores(self.queries, self.keys, numbers, self.rows)
        before = attention.unmasked(self.queries, self.keys).gather(-1, places)
        places = places.expand(*key.shape[:-1], 1)
        change = attention.unmasked(self.queries, key).mT - before
        by_key = intact.expand_as(by_query).scatter_add(-1, places, change)
        found = [attention.softmax(x, numbers).gather(-1, places) for x in (by_query, by_key)]
        return torch.stack(found)[..., 0].permute(0, 3, 1, 2)

    def _queries(self, normed: Tensor) -> Tensor:
        queries = self.attention.project("query", normed[..., self.rows, :], self.numbers)
        return self.attention.rotate("query", queries, self.rows)

    def _keys(self, normed: Tensor) -> Tensor:
        return self.attention.rotate("key", self.attention.project("key", normed, self.numbers))

    def _pattern(self, queries: Tensor, keys: Tensor) -> Tensor:
        scores = self.attention.scores(queries, keys, self.numbers, self.rows)
        return self.attention.softmax(scores, self.numbers)

    def _score(self, queries: Tensor, keys: Tensor) -> Tensor:
        pattern = self._pattern(queries, keys)
        return pattern.gather(-1, self.expected.expand(*pattern.shape[:-1], 1)).sum((-2, -1))


def shares_lost(
    experiment: Experiment,
    targets: Iterable[Head],
    sources: Sequence[Source],
    inputs: Sequence[Input],
    role: Role = "induction",
) -> Shares:
    """Of the head's `role` score for a query or key, and of its direct effect for a value."""
    layers = by_layer(targets)
    # Made beforehand: small results that are kept between large temporaries fragment the heap.
    measured = {  # (intact, then each source) × sequence × head
        (layer, kind): np.zeros((1 + len(sources), len(experiment.probes), len(numbers)))
        for (layer, numbers), kind in product(layers.items(), inputs)
    }
    reaching = np.zeros((len(sources), experiment.model.layers), dtype=bool)
    for batch, (rows, (probes, paths)) in enumerate(
        zip(experiment.rows, experiment.paths(), strict=True)
    ):
        queries = probes.queries(role)
        expected = probes.keys(role)[:, queries]
        readers = {
            n: Readers(paths, n, numbers, queries, expected) for n, numbers in layers.items()
        }
        if "value" in inputs:
            readout = Readout(paths, probes.targets, probes.scored)
            for layer, reader in readers.items():
                reader.add_values(readout, experiment.means.z[layer])
        for (layer, kind), values in measured.items():
            values[0, rows] = to_numpy(readers[layer].intact[kind])
        together = max(1, _PATCHED_TOGETHER // paths.recording.stream[0].numel())
        for start in range(0, len(sources), together):
            announce(
                "Patching paths", batch * len(sources) + start, len(experiment.rows) * len(sources)
            )
            group = [
                source.changes(paths, experiment.means) for source in sources[start:][:together]
            ]
            for layer, reader in readers.items():
                streams = {
                    n: paths.patched(earlier, layer)
                    for n, changes in enumerate(group, start)
                    if (earlier := {step: x for step, x in changes.items() if step < 2 * layer})
                }
                if places := list(streams):
                    reaching[places, layer] = True
                    normed = reader.attention.normed(torch.stack(list(streams.values())))
                    for kind in inputs:
                        left = to_numpy(reader.measure(kind, normed))
                        measured[layer, kind][1:][places, rows] = left
    shares: Shares = defaultdict(dict)
    for (layer, kind), values in measured.items():
        places = np.flatnonzero(reaching[:, layer]).tolist()
        for number, found in zip(layers[layer], np.moveaxis(values, 2, 0), strict=True):
            lost = _shares_lost(found[0], found[1:][places])
            names = (sources[n].name for n in places)
            shares[Head(layer, number)][kind] = dict(zip(names, lost, strict=True))
    return dict(shares)


def _shares_lost(whole: np.ndarray, left: np.ndarray) -> list[Estimate]:
    idle = abs(whole.mean()) < 1e-12  # nothing to take a share of
    return ratios(0 * left, np.ones_like(whole)) if idle else ratios(whole - left, whole)


def edge_of(source: str, target: Head, kind: Input, share: Estimate) -> Edge:
    return Edge(
        source=source,
        target=str(target),
        input=kind,
        effect=share.value,
        effect_ci=share.half_width,
    )


def edges_into(
    experiment: Experiment, targets: Sequence[Head], least: dict[Input, float], role: Role
) -> tuple[Shares, list[Edge]]:
    """Every source's effect on each target, and as edges those of at least `least`."""
    inputs = list(least)
    before = max(head.layer for head in targets)
    heads = [
        Source(str(head), frozenset({head})) for head in experiment.heads if head.layer < before
    ]
    shares = shares_lost(
        experiment, targets, [*_wide_sources(experiment.model, before), *heads], inputs, role
    )
    edges = [
        edge_of(source, target, kind, share)
        for target in targets
        for kind in inputs
        for source, share in sorted(shares[target][kind].items(), key=lambda item: -item[1].value)
        if share.value >= least[kind]
    ]
    # Some MLPs write a vector hundreds of times the usual size at the start token. Their mean
    # then swamps every other position, which looks like an edge and is none.
    wired = {edge.source for edge in edges}
    spared = [
        replace(s, spare_start=True)
        for s in _wide_sources(experiment.model, before)
        if s.name in wired
    ]
    again = shares_lost(experiment, targets, spared, inputs, role)
    for edge in edges:
        if share := again[parse_head(edge.target)][edge.input].get(edge.source):
            edge.effect_beyond_start = share.value
    return shares, edges


def _shares_lost_by_any_path(
    experiment: Experiment, targets: Sequence[Head], sources: Sequence[Source]
) -> Shares:
    """With the source removed from the whole model, for one whose weights cannot be read."""
    model, shares = experiment.model, {head: {INPUTS[1]: dict[str, Estimate]()} for head in targets}
    for source in tracked(sources, "Removing previous-token heads"):
        edits, scores = without(source.heads).edits(experiment.means.z), []
        for task in (experiment.probes[rows].task() for rows in experiment.rows):
            scorer = Scorer(model, task)
            model.run(task.tokens, Plan(edits, scorer, stop=max(targets).layer + 1))
            scores.append(scorer.sums / scorer.counts[:, None, None])
        left = np.concatenate(scores)[..., KINDS_OF_KEY.index("induction")]
        for head in targets:
            whole = experiment.scores["induction"][:, *head]
            (shares[head]["key"][source.name],) = _shares_lost(whole, left[None, :, *head])
    return shares


def mixer_feeds(
    experiment: Experiment, previous: Sequence[Head], induction: Sequence[Head]
) -> dict[str, dict[Head, float]]:
    """Each induction head's share lost with each mixer cut from its key; and under "all", with
    every mixer and all of `previous`."""
    wide = _wide_sources(experiment.model, max(induction).layer)
    sources = [replace(s, spare_start=True) for s in wide if s.name.startswith("mixer")]
    if not sources:
        return {}
    sources.append(Source("all", frozenset(previous), tuple(s.name for s in sources), True))
    shares = shares_lost(experiment, induction, sources, ["key"])
    keys = {head: inputs["key"] for head, inputs in shares.items()}
    return {
        s.name: {head: own[s.name].value if s.name in own else 0.0 for head, own in keys.items()}
        for s in sources
    }


@dataclass(frozen=True)
class Feed:
    """What one previous-token head gives to one induction head's key."""

    alone: float
    without_backups: float

    @property
    def best(self) -> float:
        return max(self.alone, self.without_backups)


def feeds(
    experiment: Experiment, previous: Sequence[Head], induction: Sequence[Head]
) -> tuple[dict[tuple[Head, Head], Feed], dict[Head, float]]:
    """Each pair's feed, and each induction head's share lost with all of `previous` patched.

    Heads that are each enough alone lose nothing one by one, so each is also put back alone.
    """
    group = frozenset(previous)
    sets = {group, *(frozenset({head}) for head in group), *(group - {head} for head in group)}
    names = {heads: str(sorted(heads)) for heads in sets}
    sources = [Source(names[heads], heads) for heads in sets if heads]
    shares = (
        shares_lost(experiment, induction, sources, ["key"])
        if experiment.model.proved
        else _shares_lost_by_any_path(experiment, induction, sources)
    )

    def lost(heads: frozenset[Head], target: Head) -> float:
        share = shares[target]["key"].get(names[heads])
        return share.value if share else 0.0

    pairs = {
        (source, target): Feed(
            lost(frozenset({source}), target), lost(group, target) - lost(group - {source}, target)
        )
        for target in induction
        for source in previous
        if source.layer < target.layer
    }
    return pairs, {target: lost(group, target) for target in induction}
