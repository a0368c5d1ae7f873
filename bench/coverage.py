"""How often the 95% intervals hold the large-sample value, which is the mean over all the seeds.

python -m bench.coverage [MODEL HEADS SEEDS]
"""

import sys
from collections import defaultdict

import numpy as np

import headsmith
from bench.harness import header, row
from headsmith.analysis.experiment import run_experiment
from headsmith.analysis.scan import copying, head_scores
from headsmith.analysis.search.fresh import FreshProbes
from headsmith.api.loaded import opened
from headsmith.heads import read_heads
from headsmith.models.intervention import without
from headsmith.probes.repeats import Settings
from headsmith.probes.task import ROLES


def intervals(model, heads, seed):
    """(figure, value, half-width), as `ablate` and as `find` give them."""
    ablation = headsmith.ablate(model, heads, seed=seed)
    with opened(model) as ready:
        recipe = Settings(seed=seed).fitted(ready.vocabulary, ready.context)
        experiment = run_experiment(ready, recipe.draw())
        ((fresh,),) = FreshProbes(experiment, recipe, True).precise(
            [[without(read_heads(heads))]], ""
        )
    (removed,) = ablation.details.values()
    for name, estimate in {
        "loss": copying(experiment.intact).loss,
        "copy accuracy": ablation.copying.accuracy,
        "accuracy with nothing to copy": ablation.no_repeat.accuracy,
        "damage, by ablate": removed.damage,
        "damage, by find": fresh.damage,
        "rise in loss": removed.loss_rise,
        "accuracy without the heads": removed.accuracy,
    }.items():
        yield name, estimate.value, estimate.half_width
    scores = head_scores(experiment).values()
    for role in ROLES:
        values, halves = ([getattr(s, role + end) for s in scores] for end in ("", "_ci"))
        yield f"{role.replace('_', '-')} scores", values, halves


def main(name="EleutherAI/pythia-70m", heads="2.1", seeds=200):
    model, found = headsmith.load(name), defaultdict(list)
    for seed in range(int(seeds)):
        for figure, *interval in intervals(model, heads, seed):
            found[figure].append(interval)
    header(f"{name} without {heads}, {seeds} seeds", "figure", "mean", "covered", "worst head")
    for figure, pairs in found.items():
        values, halves = np.moveaxis(np.array(pairs), 1, 0)
        covered = (abs(values - values.mean(0)) <= halves).mean(0)
        worst = f"{covered.min():.0%}" if covered.ndim else "–"
        row(figure, f"{values.mean():.3f}", f"{covered.mean():.0%}", worst)


if __name__ == "__main__":
    main(*sys.argv[1:])
