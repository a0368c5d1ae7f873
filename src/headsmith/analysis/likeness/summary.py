"""Score a model's three matrices against the hand-built ones, and gather the result."""

import numpy as np
from torch import Tensor

from headsmith.analysis import wiring
from headsmith.analysis.experiment import Experiment
from headsmith.analysis.likeness import answer, classical
from headsmith.analysis.likeness.arrays import excerpt, labelled, sample
from headsmith.analysis.likeness.blocks import find_blocks
from headsmith.analysis.likeness.comparison import Comparison
from headsmith.analysis.likeness.identities import Pair, diagonal, summed
from headsmith.analysis.subjects import Subjects
from headsmith.heads import Head
from headsmith.progress import announce
from headsmith.results.circuit import Edge
from headsmith.results.likeness import (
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


def _token_matrix(pair: Pair, drawn: np.ndarray) -> TokenMatrix:
    effective, raw = map(diagonal, pair)
    return TokenMatrix(effective=effective, raw=raw, excerpt=excerpt(pair.effective, drawn))


def _effective(pairs: dict[str, Pair]) -> dict[str, Tensor]:
    return {name: pair.effective for name, pair in pairs.items()}


def compare(experiment: Experiment, seed: int, subjects: Subjects) -> tuple[Likeness, Matrices]:
    """The steps that need most memory come before the token matrices, which are kept."""
    work = Comparison(experiment, seed, subjects)
    announce("Comparing the weights with the hand-built ones")
    members = list(dict.fromkeys([*subjects.previous, *subjects.induction]))
    shifts = {str(head): found for head, (found, _) in work.shifts.items()}
    streams = work.contexts.streams
    for layer in streams.keys() - {work.block_layer}:
        del streams[layer]
    blocks, bases = find_blocks(work.paths, work.contexts, work.block_layer, members)
    streams.clear()
    positivity = classical.eigenvalue_positivity(work.paths, experiment.heads)
    for head, (found, _) in work.shifts.items():
        found.suppliers = _suppliers(experiment, head) if found.by_content else []
    edges = {name: pair for pairs in work.matches.values() for name, pair in pairs.items()}
    sums = {f"all>{head}": summed([*p.values()]) for head, p in work.matches.items() if len(p) > 1}
    if len(work.matches) > 1:
        sums["all"] = summed(list(edges.values()))
    unrotated, drawn = work.unrotated_shares(), sample(len(work.labels), seed)
    matches = {
        name: Match(**dict(_token_matrix(pair, drawn)), unrotated_share=unrotated.get(name))
        for name, pair in (edges | sums).items()
    }
    all_copies = work.copies | {"all": summed(list(work.copies.values()))}
    copies = {name: _token_matrix(pair, drawn) for name, pair in all_copies.items()}
    likeness = Likeness(
        stand_ins=subjects.stand_ins,
        shift={name: found.score for name, found in shifts.items()},
        match={name: matches[name].effective.share for name in edges},
        copy_={name: copies[name].effective.share for name in work.copies},
        copy_together=copies["all"].effective.share,
        chance=1 / len(work.labels),
        answer={
            "shift": answer.of_shift(shifts),
            "match": answer.of_match([_effective(pairs) for pairs in work.matches.values()]),
            "copy": answer.of_copy(_effective(work.copies)),
        },
        tokens=len(work.labels),
        token_labels=[work.labels[n] for n in drawn],
        excerpt_ids=work.contexts.ids[drawn].tolist(),
        token_ids=work.contexts.ids.tolist(),
        distance=work.identities.distance if unrotated else None,
        shifts=shifts,
        matches=matches,
        unrelated=work.unrelated(),
        copies=copies,
        copy_curve=work.copy_curve(),
        blocks=blocks,
        resting={str(head): experiment.score("resting", head) for head in members},
        resting_chance=experiment.probes.even_share(experiment.probes.unmatched),
        composition={
            f"{p}>{i}": classical.composition(work.paths, p, i) for p, i in subjects.pairs
        },
        composition_chance=experiment.model.width**-0.5,
        eigenvalue_positivity=positivity,
    )
    matrices = Matrices(
        shift={
            str(head): labelled(matrix, [str(n) for n in range(len(matrix))])
            for head, (_, matrix) in work.shifts.items()
        },
        match={name: labelled(p.effective, work.labels) for name, p in (edges | sums).items()},
        copy={name: labelled(pair.effective, work.labels) for name, pair in all_copies.items()},
        blocks={name: basis.numpy() for name, basis in bases.items()},
    )
    return likeness, matrices
