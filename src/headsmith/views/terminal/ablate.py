"""The effects of removing heads."""

from headsmith.results.ablation import Ablation
from headsmith.views import summaries
from headsmith.views.terminal.pieces import BLANK, Parts, heading, line, table
from headsmith.views.terminal.prompts import prompt_parts
from headsmith.views.terminal.text import text_parts
from headsmith.views.text import interval

_SHOWN, _BESIDE_PROMPTS = 15, 4


def parts(ablation: Ablation) -> Parts:
    yield from heading(ablation.model, ablation.probes, ablation.out_of_reach)
    yield from map(line, summaries.removal(ablation))
    yield BLANK
    largest = ablation.largest(_BESIDE_PROMPTS if ablation.prompts else _SHOWN)
    rows = [
        [name, interval(effect.loss_rise), interval(effect.damage), interval(effect.accuracy)]
        for name, effect in ((name, ablation.details[name]) for name in largest)
    ]
    rows.append(["nothing", "", "", interval(ablation.copying.accuracy)])
    yield table(["removed", "rise in loss, nats", "damage", "copy accuracy"], rows, [1, 2, 3])
    if len(largest) < len(ablation.effects):
        yield line(
            f"The largest {len(largest)} of {len(ablation.effects)} effects. --json has all.", "dim"
        )
    yield from text_parts(ablation.text)
    yield from prompt_parts(ablation.prompts, zero=ablation.method == "zero")
