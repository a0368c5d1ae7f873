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
from headsmith.analysis.likeness.comparison import Comparison
from headsmith.analysis.likeness.copying import contest, joined, misses
from headsmith.analysis.likeness.identities import Inputs, diagonal, summed, wins
from headsmith.analysis.likeness.kinds import kind_scores, other_kinds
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


def _copies(work: Comparison, inputs: Inputs) -> dict[str, Tensor]:
    """Each head's at full attention, and their sum as they really attend."""
    heads = work.subjects.induction
    each = {str(h): work.identities.copier(h, inputs).among(work.model, work.ids) for h in heads}
    return each | {
        "all": joined(work.copiers(heads, inputs, work.experiment)).among(work.model, work.ids)
    }


def _matches(work: Comparison, inputs: Inputs) -> dict[str, Tensor]:
    """With a sum only where it adds anything."""
    found = work.matches(inputs)
    sums = {name: matrix for name, matrix in found.items() if name.startswith("all>")}
    several = [name for name in sums if sum(pair.endswith(name[3:]) for pair in found) > 2]
    kept = {name: matrix for name, matrix in found.items() if name not in sums or name in several}
    return kept | ({"all": summed(sums.values())} if len(sums) > 1 else {})


def compare(
    work: Comparison, strengths: Mapping[str, Estimate]
) -> tuple[Likeness, dict[str, KindScores], Matrices]:
    """`strengths` are by the names of matches and copies.

    The steps that need most memory come before the token matrices, which are kept.
    """
    announce("Comparing the weights with the hand-built ones")
    experiment, subjects, model, ids = work.experiment, work.subjects, work.model, work.ids
    heads, members = (
        subjects.induction,
        list(dict.fromkeys([*subjects.previous, *subjects.induction])),
    )
    shifts = {str(head): found for head, (found, _) in work.shifts.items()}
    streams = work.contexts.streams
    for layer in streams.keys() - {work.block_layer}:
        del streams[layer]
    blocks, bases = find_blocks(work.paths, work.contexts, work.block_layer, members)
    streams.clear()
    positivity = classical.eigenvalue_positivity(work.paths, experiment.heads)
    for head, (found, _) in work.shifts.items():
        found.suppliers = _suppliers(experiment, head) if found.by_content else []
    kinds, general = other_kinds(work)
    ceiling = work.ceiling(general)

    copiers = work.copiers([*heads, *subjects.near_members], work.inputs, experiment)
    alone, running = contest(model, copiers, ids)
    won, count = dict(zip(names_of(heads), alone, strict=False)), len(heads)
    together = widened(
        share(running[count - 1], 1), running[count - 1 - subjects.doubtful :].mean(1)
    )
    kinds = {
        work.recipe.pool.name: kind_scores(
            experiment, ids, work.matches(work.inputs), won, together
        )
    } | kinds

    raw = work.identities.raw_inputs(ids, work.layers)
    matches, copies = _matches(work, work.inputs), _copies(work, work.inputs)
    raw_matches, raw_copies = _matches(work, raw), _copies(work, raw)
    rotary = any(work.paths.attention(target.layer).rotary for _, target in subjects.pairs)
    unrotated = work.matches(work.inputs, 0) if rotary else {}
    attention = {str(head): experiment.score("induction", head) for head in heads}
    labels, drawn = model.vocabulary.separate_labels(ids), sample(len(ids), work.recipe.seed)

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
        "shift": {str(head): _shift_grade(matrix) for head, (_, matrix) in work.shifts.items()}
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
        distance=work.identities.distance if rotary else None,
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
        unrelated=work.unrelated(),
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
            f"{p}>{i}": classical.composition(work.paths, p, i) for p, i in subjects.pairs
        },
        composition_chance=model.width**-0.5,
        eigenvalue_positivity=positivity,
    )
    matrices = Matrices(
        shift={
            str(head): labelled(matrix, [str(n) for n in range(len(matrix))])
            for head, (_, matrix) in work.shifts.items()
        },
        match={name: labelled(matrix, labels) for name, matrix in matches.items()},
        copy={name: labelled(matrix, labels) for name, matrix in copies.items()},
        blocks={name: basis.numpy() for name, basis in bases.items()},
    )
    return likeness, kinds, matrices
