"""Score a model's three matrices against the hand-built ones, and gather the result."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from torch import Tensor

from headsmith.analysis import wiring
from headsmith.analysis.experiment import Experiment
from headsmith.analysis.likeness import answer, classical
from headsmith.analysis.likeness.arrays import excerpt, labelled, sample
from headsmith.analysis.likeness.blocks import find_blocks
from headsmith.analysis.likeness.copying import contest, joined, misses
from headsmith.analysis.likeness.identities import Inputs, diagonal, summed, wins
from headsmith.analysis.likeness.kinds import kind_scores, other_kinds
from headsmith.analysis.likeness.trained import TrainedMatrices
from headsmith.analysis.statistics import share, widened
from headsmith.heads import Head, names_of
from headsmith.models.model import to_numpy
from headsmith.progress import announce
from headsmith.results.base import Estimate
from headsmith.results.circuit import Edge
from headsmith.results.likeness import (
    CopyStep,
    Grade,
    KindScores,
    Likeness,
    Match,
    Matrices,
    TokenMatrix,
)

_SUPPLIES = 0.01  # of the previous-token score; many heads share this work, so each part is small


def _suppliers(experiment: Experiment, head: Head) -> list[Edge]:
    _, edges = wiring.edges_into(
        experiment, [head], {"query": _SUPPLIES, "key": _SUPPLIES}, "previous_token"
    )
    return sorted((edge for edge in edges if edge.weight >= _SUPPLIES), key=lambda e: -e.weight)


def _shift_grade(matrix: Tensor) -> Grade:
    """Over positions. Leaving the head only its position's part is the intervention."""
    rows = matrix[1:]  # so that one back is on the diagonal
    return Grade(shape=share(wins(rows), 1), strength=share(to_numpy(rows.diagonal()), 1))


def _copies(trained: TrainedMatrices, inputs: Inputs) -> dict[str, Tensor]:
    """Each head's at full attention, and their sum as they really attend."""
    heads = trained.subjects.induction
    each = {
        str(h): trained.identities.copier(h, inputs).among(trained.model, trained.ids)
        for h in heads
    }
    return each | {
        "all": joined(trained.copiers(heads, inputs, trained.experiment)).among(
            trained.model, trained.ids
        )
    }


def _matches(trained: TrainedMatrices, inputs: Inputs) -> dict[str, Tensor]:
    """With a sum only where it adds anything."""
    found = trained.matches(inputs)
    sums = {name: matrix for name, matrix in found.items() if name.startswith("all>")}
    several = [name for name in sums if sum(pair.endswith(name[3:]) for pair in found) > 2]
    kept = {name: matrix for name, matrix in found.items() if name not in sums or name in several}
    return kept | ({"all": summed(sums.values())} if len(sums) > 1 else {})


def likeness_of(
    trained: TrainedMatrices, strengths: Mapping[str, Estimate]
) -> tuple[Likeness, dict[str, KindScores], Matrices]:
    """`strengths` are by the names of matches and copies.

    The steps that need most memory come before the token matrices, which are kept.
    """
    announce("Comparing the weights with the hand-built ones")
    experiment, subjects, model, ids = (
        trained.experiment,
        trained.subjects,
        trained.model,
        trained.ids,
    )
    heads, members = (
        subjects.induction,
        list(dict.fromkeys([*subjects.previous, *subjects.induction])),
    )
    shifts = {str(head): found for head, (found, _) in trained.shifts.items()}
    streams = trained.contexts.streams
    for layer in streams.keys() - {trained.block_layer}:
        del streams[layer]
    blocks, bases = find_blocks(trained.paths, trained.contexts, trained.block_layer, members)
    streams.clear()
    positivity = classical.eigenvalue_positivity(trained.paths, experiment.heads)
    for head, (found, _) in trained.shifts.items():
        found.suppliers = _suppliers(experiment, head) if found.by_content else []
    kinds, general = other_kinds(trained)
    ceiling = trained.ceiling(general)

    copiers = trained.copiers([*heads, *subjects.near_members], trained.inputs, experiment)
    alone, running = contest(model, copiers, ids)
    won, count = dict(zip(names_of(heads), alone, strict=False)), len(heads)
    together = widened(
        share(running[count - 1], 1), running[count - 1 - subjects.doubtful :].mean(1)
    )
    kinds = {
        trained.recipe.pool.name: kind_scores(
            experiment, ids, trained.matches(trained.inputs), won, together
        )
    } | kinds

    raw = trained.identities.raw_inputs(ids, trained.layers)
    matches, copies = _matches(trained, trained.inputs), _copies(trained, trained.inputs)
    raw_matches, raw_copies = _matches(trained, raw), _copies(trained, raw)
    rotary = any(trained.paths.attention(target.layer).rotary for _, target in subjects.pairs)
    unrotated = trained.matches(trained.inputs, 0) if rotary else {}
    attention = {str(head): experiment.score("induction", head) for head in heads}
    labels, drawn = model.vocabulary.separate_labels(ids), sample(len(ids), trained.recipe.seed)

    def measured(effective: Tensor, raw: Tensor) -> dict[str, Any]:
        return {
            "effective": diagonal(effective),
            "raw": diagonal(raw),
            "excerpt": excerpt(effective, drawn),
        }

    def growing(each: Mapping[str, Tensor]) -> Any:
        return map(diagonal, accumulate(each[head] * weight for head, weight in attention.items()))

    shapes = {
        "match": {
            name: share(wins(matrix), 1) for name, matrix in matches.items() if name != "all"
        },
        "copy": {head: share(values, 1) for head, values in won.items()} | {"all": together},
    }
    grades = {
        "shift": {str(head): _shift_grade(matrix) for head, (_, matrix) in trained.shifts.items()}
    }
    for part, by_name in shapes.items():
        grades[part] = {
            name: Grade(shape=shape, strength=strengths.get(name))
            for name, shape in by_name.items()
        }
    vocabulary = len(model.unembedding.weight)
    answers = {
        "shift": answer.of_shift(shifts, grades["shift"]),
        "match": answer.of_match(grades["match"], matches),
        "copy": answer.of_copy(
            grades["copy"], {h: copies[h] * w for h, w in attention.items()}, vocabulary
        ),
    }
    own = next(iter(kinds.values()))
    likeness = Likeness(
        stand_ins=subjects.stand_ins,
        shift={name: found.score for name, found in shifts.items()},
        match=own.match,
        copy_=own.copy,
        copy_together=together.value,
        copy_among="vocabulary",
        copy_ceiling=ceiling.shape.value if ceiling else None,
        ceiling=ceiling,
        room=answer.of_room(ceiling, together, answers["copy"]) if ceiling else None,
        misses=misses(model, joined(copiers[:count]), ids, running[count - 1]),
        attention=attention,
        chance=1 / len(ids),
        grades=grades,
        answer=answers,
        tokens=len(ids),
        vocabulary=vocabulary,
        token_labels=[labels[n] for n in drawn],
        excerpt_ids=ids[drawn].tolist(),
        token_ids=ids.tolist(),
        distance=trained.identities.distance if rotary else None,
        shifts=shifts,
        matches={
            name: Match(
                **measured(matrix, raw_matches[name]),
                unrotated_share=wins(unrotated[name]).mean()
                if name in own.match and rotary
                else None,
            )
            for name, matrix in matches.items()
        },
        unrelated=trained.unrelated(),
        copies={name: TokenMatrix(**measured(m, raw_copies[name])) for name, m in copies.items()},
        copy_curve=[
            CopyStep(head=head, effective=effective, raw=raw_sum, whole_vocabulary=values.mean())
            for head, effective, raw_sum, values in zip(
                attention, growing(copies), growing(raw_copies), running, strict=False
            )
        ],
        blocks=blocks,
        resting={str(head): experiment.score("resting", head) for head in members},
        resting_chance=experiment.probes.even_share(experiment.probes.unmatched),
        composition={
            f"{p}>{i}": classical.composition(trained.paths, p, i) for p, i in subjects.pairs
        },
        composition_chance=model.width**-0.5,
        eigenvalue_positivity=positivity,
    )
    matrices = Matrices(
        shift={
            str(head): labelled(matrix, [str(n) for n in range(len(matrix))])
            for head, (_, matrix) in trained.shifts.items()
        },
        match={name: labelled(matrix, labels) for name, matrix in matches.items()},
        copy={name: labelled(matrix, labels) for name, matrix in copies.items()},
        blocks={name: basis.numpy() for name, basis in bases.items()},
    )
    return likeness, kinds, matrices
