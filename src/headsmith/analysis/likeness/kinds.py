"""Accuracy, match and copy on each kind of token."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from headsmith.analysis.experiment import Experiment, run_experiment
from headsmith.analysis.likeness.contexts import Contexts
from headsmith.analysis.likeness.copying import Copier, contest
from headsmith.analysis.likeness.identities import Inputs, wins
from headsmith.analysis.likeness.trained import TrainedMatrices
from headsmith.analysis.statistics import share
from headsmith.heads import names_of
from headsmith.results.base import Estimate
from headsmith.results.likeness import KindScores

# Less than the probes' own tokens get, since there are six other kinds.
_TOKENS, _POSITIONS, _FEWEST_PROBES = 256, 512, 4


def kind_scores(
    probed: Experiment,
    ids: np.ndarray,
    matches: Mapping[str, Tensor],
    copies: Mapping[str, np.ndarray],
    together: Estimate,
) -> KindScores:
    accuracy = share(probed.intact.accuracy, probed.intact.positions)
    shapes = {name: share(wins(matrix), 1) for name, matrix in matches.items()}
    sums = (shape for name, shape in shapes.items() if name.startswith("all>"))
    leading = next(sums, None)
    return KindScores(
        token_ids=ids.tolist(),
        probes=probed.probes.tokens.tolist(),
        copy_accuracy=accuracy.value,
        copy_accuracy_ci=accuracy.half_width,
        match={name: shape.value for name, shape in shapes.items() if not name.startswith("all")},
        leading_match=leading.value if leading else None,
        leading_match_ci=leading.half_width if leading else None,
        copy_={head: won.mean() for head, won in copies.items()},
        copy_together=together.value,
        copy_together_ci=together.half_width,
    )


def other_kinds(trained: TrainedMatrices) -> tuple[dict[str, KindScores], Inputs | None]:
    """And the mean input over tokens of any kind. One contest serves for all their copies."""
    model, heads, general = trained.model, trained.subjects.induction, None
    measured, rows, copiers = {}, [], []
    for recipe in trained.recipe.on_other_tokens(model.vocabulary):
        probes = recipe.draw(count=max(_FEWEST_PROBES, recipe.sequences // 2))
        probed, ids = run_experiment(model, probes, record=False), recipe.pool.ranked[:_TOKENS]
        contexts = Contexts(trained.paths, ids, recipe.seed, _POSITIONS, trained.layers)
        general = contexts.centres if recipe.pool.name == "any" else general
        measured[recipe.pool.name] = probed, ids, trained.matches(contexts.token_means)
        rows.append(ids[::2])
        every_other = {layer: x[::2] for layer, x in contexts.token_means.items()}
        copiers.append(trained.copiers(heads, every_other, probed))
    if not measured:
        return {}, None
    stacked = [
        Copier(torch.cat([one.values for one in same]), same[0].writer)
        for same in zip(*copiers, strict=True)
    ]
    cuts = np.cumsum(list(map(len, rows)))[:-1]
    alone, running = (np.split(x, cuts, 1) for x in contest(model, stacked, np.concatenate(rows)))
    return {
        kind: kind_scores(*parts, dict(zip(names_of(heads), won, strict=True)), share(sums[-1], 1))
        for (kind, parts), won, sums in zip(measured.items(), alone, running, strict=True)
    }, general
