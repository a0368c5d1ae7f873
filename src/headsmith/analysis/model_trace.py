"""Follow one text through chosen heads of a real model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from headsmith.analysis.direct import Readout
from headsmith.analysis.patterns import Collector, example_of
from headsmith.analysis.toy_trace import trace_words
from headsmith.heads import Head, names_of
from headsmith.models.checks import prove_weights, require_finite
from headsmith.models.intervention import without
from headsmith.models.model import Model, to_numpy
from headsmith.models.paths import Paths
from headsmith.models.running import Plan, Recording
from headsmith.results.base import ProbeRecord, versions_of
from headsmith.results.model_trace import ModelTrace, TracedHead, Without

_SHOWN = 5
Groups = Mapping[Any, Sequence[Head]]  # by role


class _Names:
    """One distinct name for each token id: two ids can read alike."""

    def __init__(self, model: Model, ids: Sequence[int], labels: Sequence[str]) -> None:
        self.model = model
        self.given: dict[int, str] = {}
        self.taken: dict[str, int] = {}
        for token, label in zip(ids, labels, strict=True):
            self(token, label)

    def __call__(self, token: int, label: str | None = None) -> str:
        if token not in self.given:
            label = label or self.model.vocabulary.labels([token])[0]
            self.given[token] = f"{label}#{token}" if label in self.taken else label
            self.taken[self.given[token]] = token
        return self.given[token]


def _next_token(model: Model, tokens: np.ndarray, plan: Plan) -> np.ndarray:
    hidden = model.run(tokens, plan)
    assert hidden is not None
    logits = model.unembedding.logits(hidden[0, -1])
    require_finite(model, logits)
    return to_numpy(logits.softmax(-1))


def trace_model(
    model: Model,
    text: str | None,
    ids: list[int],
    groups: Groups,
    chosen_by: Any,
    probes: ProbeRecord | None,
) -> ModelTrace:
    """A head is measured against its mean over this text. On probes it is always copying."""
    tokens, lead = np.array([ids]), len(model.vocabulary.lead)
    labels = model.vocabulary.labels(ids)
    name = _Names(model, ids[lead:], labels[lead:])
    words = [name(token) for token in ids[lead:]]
    toy = trace_words(words, list(dict.fromkeys(words)))
    roles = {head: role for role, heads in groups.items() for head in heads}
    collector, recording = Collector(model, list(roles), len(ids)), Recording()
    probabilities = _next_token(model, tokens, Plan(watch=collector, record=recording))
    means = {layer: z.mean((0, 1)) for layer, z in recording.z.items()}
    best = int(probabilities.argmax())
    expected = None if toy.expected is None else name.taken[toy.expected]

    def likeliest(values: np.ndarray) -> dict[str, float]:
        shown = {
            *np.argsort(-values)[:_SHOWN].tolist(),
            best,
            best if expected is None else expected,
        }
        return {
            name(token): float(values[token]) for token in sorted(shown, key=lambda t: -values[t])
        }

    readable = prove_weights(model, len(ids))

    def adds(token: int | None) -> dict[Head, float]:
        if token is None or not readable:
            return {}
        readout = Readout(Paths(model, recording), np.array([[token]]), slice(-1, None))
        return {h: float(readout.effects(h.layer, means[h.layer])[0, 0, h.number]) for h in roles}

    to_prediction, to_expected = adds(best), adds(expected)
    heads, removed = {}, {}
    for head, role in roles.items():
        # A previous-token head does its part where the match is, and not at the end.
        at_match = role == "previous_token" and toy.matched
        query = toy.match_positions[-1] - 1 + lead if at_match else len(ids) - 1
        row = collector.patterns[head][query]
        heads[str(head)] = TracedHead(
            role=role,
            query=query,
            key=int(row.argmax()),
            weight=float(row.max()),
            adds_to_prediction=to_prediction.get(head),
            adds_to_expected=to_expected.get(head),
        )
    for role, group in groups.items():
        plan = Plan(without(group).edits(means), resume=(recording, min(group).layer))
        left = likeliest(_next_token(model, tokens, plan))
        removed[role] = Without(
            heads=names_of(group), prediction=next(iter(left)), probabilities=left
        )
    leader = (groups.get("induction") or list(roles))[0]
    return ModelTrace(
        versions=versions_of(),
        model=model.description,
        text=text,
        token_ids=ids,
        probes=probes,
        means_over="text",
        chosen_by=chosen_by,
        prediction=name(best),
        matched=toy.matched,
        expected=toy.expected,
        probabilities=likeliest(probabilities),
        attention=collector.patterns[leader][-1].tolist(),
        heads=heads,
        without=removed,
        example=example_of(
            labels, list(roles), torch.from_numpy(np.stack([*collector.patterns.values()]))
        ),
        toy=toy,
    )
