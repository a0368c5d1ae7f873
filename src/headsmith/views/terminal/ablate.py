"""The effects of removing heads."""

from headsmith.results.ablation import Ablation
from headsmith.views.terminal.pieces import BLANK, Parts, heading, line, table
from headsmith.views.text import interval, number

_SHOWN = 15
_STAND_INS = {"mean": "their mean", "resample": "their output on other probes", "zero": "zero"}


def parts(ablation: Ablation) -> Parts:
    yield from heading(ablation.model, ablation.probes, ablation.out_of_reach)
    yield line(f"Removed heads output {_STAND_INS[ablation.method]}.")
    yield BLANK
    largest = sorted(ablation.effects, key=lambda name: -abs(ablation.effects[name]))[:_SHOWN]
    rows = [
        [name, interval(effect.loss_rise), interval(effect.damage), interval(effect.accuracy)]
        for name, effect in ((name, ablation.details[name]) for name in largest)
    ]
    rows.append(["nothing", "", "", interval(ablation.copying.accuracy)])
    yield table(["removed", "rise in loss, nats", "damage", "copy accuracy"], rows, [1, 2, 3])
    yield BLANK
    yield line(
        f"Damage is 0 at the intact loss ({number(ablation.copying.loss.value)}) and 1 at the loss "
        f"with nothing to copy ({number(ablation.no_repeat.loss.value)}). Intervals are 95%.",
        "dim",
    )
    if len(largest) < len(ablation.effects):
        yield line(
            f"The largest {len(largest)} of {len(ablation.effects)} effects. --json has all.", "dim"
        )
