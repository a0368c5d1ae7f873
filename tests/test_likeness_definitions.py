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
from headsmith.models.assembling import word_tokenizer

PREVIOUS, INDUCTION = ["0.1", "1.2", "1.5"], ["2.1", "2.4"]


LETTERS = ["".join(word) for word in product("abcdefghi", repeat=3)]
WORDS = [*LETTERS, *map(str, range(40)), *(word.title() for word in LETTERS[:30])]


@pytest.fixture(scope="module")
def case():
    """A model with rotary positions and grouped keys, and the contexts that `find` ran it on."""
    plain = tiny("llama", "eager", max_position_embeddings=61, vocab_size=len(WORDS) + 2)
    for block in plain.model.layers[2:]:  # so that the copy is neither nothing nor perfect
        block.self_attn.v_proj.weight[:] = torch.eye(48)[: len(block.self_attn.v_proj.weight)]
        for head in map(reference.place, INDUCTION):
            own = reference.columns(plain, f"2.{head[1]}")
            block.self_attn.o_proj.weight[:, own] += torch.eye(48)[:, head[1] // 3 * 10 :][:, :10]
    plain.get_input_embeddings().weight.mul_(20)
    plain.lm_head.weight[:] = plain.get_input_embeddings().weight / 20
    seen = []
    with plain.get_input_embeddings().register_forward_pre_hook(lambda _, a: seen.append(a[0])):
        model = headsmith.load(plain, tokenizer=word_tokenizer(WORDS))
        found = headsmith.find(model, previous=PREVIOUS, induction=INDUCTION, length=11)
    every = torch.cat([ids for ids in seen if ids.shape[1:] == (61,)]).numpy()

    def contexts_of(ids):
        """The first stretch of them that holds just these tokens."""
        fits = np.isin(every[:, 1:], ids).all(1)
        first = next(n for n in np.flatnonzero(fits) if set(ids) <= {*every[n : n + 12].ravel()})
        return every[first:][: np.argmin([*fits[first:], False])]

    contexts = contexts_of(found.likeness.token_ids)[:69]
    return SimpleNamespace(
        plain=plain,
        found=found,
        weights={head: model.weights(head) for head in (*PREVIOUS, *INDUCTION)},
        contexts=contexts,
        contexts_of=contexts_of,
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


def token_means(case, head, ids):
    contexts = case.contexts if ids is None else case.contexts_of(ids)
    stream = (case.on_contexts if ids is None else streams(case.plain, contexts))[int(head[0])]
    x = reference.normed(stream, case.weights[head].norm)
    return np.array(
        [x[contexts == token].mean(0) for token in ids or case.found.likeness.token_ids]
    )


def effective(case, head, ids=None):
    means = token_means(case, head, ids)
    return means - means.mean(0)


def written(case, head, ids=None):
    return effective(case, head, ids) @ case.weights[head].W_V @ case.weights[head].W_O


def unembedding(case):
    return (case.plain.lm_head.weight * case.plain.model.norm.weight).numpy()


def mean_scale(stream):
    return np.mean(np.square(stream).mean(-1) ** -0.5)


def match(case, source, target, distance, ids=None):
    reader = case.weights[target]
    keys = (
        written(case, source, ids)
        * mean_scale(case.on_probes[2][:, 1:])
        * reader.norm.gain
        @ reader.W_K
    )
    queries = effective(case, target, ids) @ reader.W_Q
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
        sum(written(case, h) * found.heads[h].induction for h in INDUCTION)
        * scale
        @ (rows - rows.mean(0)).numpy().T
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


def test_the_copy_against_the_whole_vocabulary(case):
    likeness, ids = case.found.likeness, case.found.likeness.token_ids
    logits = {head: written(case, head) @ unembedding(case).T for head in INDUCTION}
    together = sum(logits[head] * case.found.heads[head].induction for head in INDUCTION)
    assert likeness.copy == {head: reference.shape(logits[head], ids) for head in INDUCTION}
    assert likeness.copy_together == reference.shape(together, ids)
    assert 0.1 < likeness.copy_together < likeness.copies["all"].effective.share < 1
    names = ["", "", *WORDS]
    missed = [(names[i], names[j]) for i, j in zip(ids, together.argmax(1), strict=True) if i != j]
    assert {pair for found in likeness.misses.values() for pair in found.examples} <= set(missed)
    assert sum(found.share for found in likeness.misses.values()) == pytest.approx(1)


def test_the_ceiling_is_fitted_on_other_tokens(case):
    likeness, head = case.found.likeness, case.found.circuit.induction_heads[0]
    others, gain = likeness.ceiling.fitted_on, case.weights[head].norm.gain
    assert not set(others) & set(likeness.token_ids)
    fit = reference.canonical_map(
        effective(case, head, others) / gain, unembedding(case)[others], 10, ridge=0.3
    )
    logits = effective(case, head) / gain @ fit @ unembedding(case).T
    wanted = reference.shape(logits, likeness.token_ids)
    assert 0.1 < likeness.copy_ceiling == pytest.approx(wanted, abs=0.005)


@pytest.mark.parametrize("kind", ["numbers", "capitalised"])
def test_each_kind_of_token(case, kind):
    scores = case.found.by_tokens[kind]
    ids, probes = scores.token_ids, case.found.probes.model_copy(update={"tokens": scores.probes})
    assert {WORDS[i - 2].isdigit() for i in (*ids, *scores.probes[0][1:])} == {kind == "numbers"}
    assert scores.copy_accuracy == pytest.approx(reference.copying(case.plain, probes)[1])
    for source, target in product(PREVIOUS, INDUCTION):
        wanted = share(match(case, source, target, case.found.likeness.distance, ids))
        assert scores.match[f"{source}>{target}"] == pytest.approx(wanted)
    attention = reference.scores(reference.patterns(case.plain, scores.probes), probes, "induction")
    logits = {head: written(case, head, ids)[::2] @ unembedding(case).T for head in INDUCTION}
    together = sum(logits[head] * attention[reference.place(head)] for head in INDUCTION)
    assert scores.copy == {head: reference.shape(logits[head], ids[::2]) for head in INDUCTION}
    assert scores.copy_together == reference.shape(together, ids[::2])


def test_attention_by_how_many_tokens_match(case):
    tokens = case.found.prefix_probes.tokens
    assert list(case.found.by_prefix) == ["1", "2", "4", "8"]
    assert all(len(set(row[:-8])) == len(row) - 8 for row in tokens)  # no repeat before the last
    for matched, scores in case.found.by_prefix.items():
        _, attention = reference.at_prefix(case.plain, tokens, 8, int(matched))
        wanted = {head: attention[reference.place(head)] for head in INDUCTION}
        assert scores.induction == pytest.approx(wanted, abs=1e-5)


def test_strength_is_what_a_part_does_alone(case):
    found, plain = case.found, case.plain
    grades, means = found.likeness.grades, reference.means(plain, found.probes.tokens)
    for source, target in product(PREVIOUS, INDUCTION):
        others, tokens = set(PREVIOUS) - {source}, found.prefix_probes.tokens
        wanted = reference.match_strength(plain, tokens, 8, means, others, target)
        assert grades["match"][f"{source}>{target}"].strength.value == pytest.approx(
            wanted, abs=1e-5
        )
    fresh = found.confirmation.model_copy(update={"tokens": found.confirmation.tokens[:8]})
    for name, others in (("2.1", ["2.4"]), ("2.4", ["2.1"]), ("all", [])):
        wanted = reference.probability_without(plain, fresh, others, means)
        assert grades["copy"][name].strength.value == pytest.approx(wanted, rel=1e-3)
    matrix = found.matrices.shift["1.2"].values[1:]
    assert grades["shift"]["1.2"].shape.value == reference.shape(matrix, range(len(matrix)))
    assert grades["shift"]["1.2"].strength.value == pytest.approx(found.likeness.shift["1.2"])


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
