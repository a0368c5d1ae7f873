"""What an intervention does to copying."""

from headsmith.analysis.engine import Outcome
from headsmith.analysis.statistics import clearly_positive, estimate, ratio, share
from headsmith.results.ablation import Effect

LEAST_GAP = 0.1  # nats that the repeat must save, for damage to be a share of anything


def has_gap(intact: Outcome, floor: Outcome) -> bool:
    gap = floor.loss - intact.loss
    return gap.mean() >= LEAST_GAP and (len(gap) == 1 or clearly_positive(gap))


def effect_of(changed: Outcome, intact: Outcome, floor: Outcome | None) -> Effect:
    """With no `floor`, damage is left out."""
    rise = changed.loss - intact.loss
    return Effect(
        loss_rise=estimate(rise),
        accuracy=share(changed.accuracy, changed.positions),
        accuracy_change=share(changed.accuracy - intact.accuracy, changed.positions),
        damage=ratio(rise, floor.loss - intact.loss) if floor else None,
    )


def damage(effect: Effect | None) -> float:
    return effect.damage.value if effect and effect.damage else 0.0
