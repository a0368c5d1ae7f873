"""Likeness worked out again from the methods page, on weights with no symmetry to hide a slip."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import reference
import torch
from tiny import tiny

import headsmith
from headsmith.analysis.likeness.identities import diagonal

PREVIOUS, INDUCTION = ["0.1", "1.2", "1.5"], ["2.1", "2.4"]


@pytest.fixture(scope="module")
def case():
    """A model with rotary positions and grouped keys, and the contexts that `find` ran it on."""
    plain, seen = tiny("llama", "eager", max_position_embeddings=61), []
    with plain.get_input_embeddings().register_forward_pre_hook(lambda _, a: seen.append(a[0])):
        model = headsmith.load(plain)
        found = headsmith.find(model, previous=PREVIOUS, induction=INDUCTION, length=11)
    contexts = torch.cat([ids for ids in seen if ids.shape[1:] == (61,)]).numpy()
    return SimpleNamespace(
        plain=plain,
        found=found,
        weights={head: model.weights(head) for head in (*PREVIOUS, *INDUCTION)},
        contexts=contexts,
        on_contexts=streams(plain, contexts),
        on_probes=streams(plain, found.probes.tokens),
    )


def streams(plain, tokens):
    """What enters each layer, and then the final norm."""
    seen = []
    readers = [*plain.model.layers, plain.model.norm]
    hooks = [
        part.register_forward_pre_hook(lambda _, a: seen.append(a[0].numpy())) for part in readers
    ]
    plain(torch.tensor(tokens))
    for hook in hooks:
        hook.remove()
    return seen


def effective(case, head):
    x = reference.normed(case.on_contexts[reference.place(head)[0]], case.weights[head].norm)
    means = np.array([x[case.contexts == token].mean(0) for token in case.found.likeness.token_ids])
    return means - means.mean(0)


def written(case, head):
    return effective(case, head) @ case.weights[head].W_V @ case.weights[head].W_O


def mean_scale(stream):
    return np.mean(np.square(stream).mean(-1) ** -0.5)


def match(case, source, target, distance):
    reader = case.weights[target]
    keys = (
        written(case, source) * mean_scale(case.on_probes[2][:, 1:]) * reader.norm.gain @ reader.W_K
    )
    queries = effective(case, target) @ reader.W_Q
    return reference.rotated(queries, reader, np.full(len(keys), distance)) @ keys.T * reader.scale


def share(matrix):
    return np.mean(matrix.argmax(1) == np.arange(len(matrix)))


def test_the_match(case):
    likeness = case.found.likeness
    for source, target in product(PREVIOUS, INDUCTION):
        name, wanted = f"{source}>{target}", match(case, source, target, likeness.distance)
        np.testing.assert_allclose(case.found.matrices.match[name], wanted, atol=1e-4)
        unrotated = share(match(case, source, target, 0))
        assert likeness.matches[name].unrotated_share == pytest.approx(unrotated)


def test_the_copy_and_its_four_figures(case):
    found = case.found
    rows = case.plain.lm_head.weight[found.likeness.token_ids] * case.plain.model.norm.weight
    scale = mean_scale(case.on_probes[-1][:, found.probes.second_run : -1])
    wanted = (
        sum(written(case, head) for head in INDUCTION) * scale @ (rows - rows.mean(0)).numpy().T
    )
    np.testing.assert_allclose(found.matrices.copy["all"], wanted, atol=1e-4)
    on, others = wanted.diagonal(), wanted - 1e9 * np.eye(len(wanted))
    assert found.likeness.copies["all"].effective.model_dump() == pytest.approx(
        {
            "share": share(wanted),
            "strength": on.mean(),
            "margin": (on - others.max(1)).mean(),
            "mass": (np.exp(on) / np.exp(wanted).sum(1)).mean(),
        },
        abs=1e-5,
    )


def test_mass_is_a_softmax_along_each_row():
    assert diagonal(torch.tensor([[3.0, 1.0], [9.0, 1.0]]).log()).mass == pytest.approx(
        (3 / 4 + 1 / 10) / 2
    )


def test_attention_and_scores_by_offset(case):
    shift, weights = case.found.likeness.shifts["1.2"], case.weights["1.2"]
    scores = [
        reference.rotated(x @ weights.W_Q, weights) @ reference.rotated(x @ weights.W_K, weights).T
        for x in reference.normed(case.on_contexts[1], weights.norm)
    ]

    def by_offset(squares):
        return [np.asarray(squares)[:, 1:, 1:].diagonal(-n, 1, 2).mean() for n in range(16)]

    pattern = reference.patterns(case.plain, case.contexts)[1, :, 2]
    assert shift.profile == pytest.approx(by_offset(pattern), abs=1e-5)
    assert np.add(shift.position_scores, shift.content_scores) == pytest.approx(
        weights.scale * np.array(by_offset(scores)), abs=1e-4
    )


def test_the_blocks_angles_and_shares(trained, trained_finding):
    blocks, bases = trained_finding.likeness.blocks, trained_finding.matrices.blocks
    assert blocks.overlaps
    for overlap in blocks.overlaps:
        first, second = (bases[name] for name in overlap.blocks)
        nearest = np.linalg.norm(first.T @ second, 2)
        assert np.cos(np.radians(overlap.smallest_angle)) == pytest.approx(nearest, abs=1e-4)
    model = headsmith.load(trained.out)
    for (head, table), matrix in product(blocks.tables.items(), ("W_Q", "W_K", "W_V")):
        weights = model.weights(head)
        W = getattr(weights, matrix) * weights.norm.gain[:, None]
        W -= W.mean(0)
        for name, basis in bases.items():
            within = np.square(basis.T @ W).sum() / np.square(W).sum()
            assert table[matrix][name] == pytest.approx(within, abs=1e-4)
