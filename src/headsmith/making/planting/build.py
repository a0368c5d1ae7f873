"""Plant a circuit, check that it copies, and save it with the truth about it."""

import math
from pathlib import Path
from typing import Any

from headsmith.analysis.experiment import run_experiment
from headsmith.heads import names_of
from headsmith.making.planting.blueprint import StreamLayout, spread_axes
from headsmith.making.planting.design import Design
from headsmith.making.planting.heads import PlantedHeads
from headsmith.models.assembling import assemble, save_checkpoint, word_tokenizer
from headsmith.models.loading import open_model
from headsmith.models.model import Model
from headsmith.probes.repeats import Settings
from headsmith.progress import tracked
from headsmith.results.base import versions_of
from headsmith.results.build import Build

_LEAST_ACCURACY = 0.91  # at full noise: a little over 0.9, so that other probes reach that too
_SEQUENCES = 48


def build(design: Design, out: Path) -> Build:
    planted = PlantedHeads(design)
    tokenizer = word_tokenizer(design.words)
    named, count = planted.blocks.width, design.heads
    width = count * (math.ceil((named + 1) / count) if planted.rotary else planted.d_head)
    layout = StreamLayout(
        planted.blocks,
        planted.layers(),
        spread_axes(named, width, design.basis, design.seed),
        design.seed,
        (design.context, planted.rotary_base) if planted.rotary else None,
        also_logits=[name for name in planted.blocks.kinds if name == "answer"],
    )

    def made(noise: float) -> tuple[Any, Model]:
        network = assemble(layout.blueprint(noise))
        return network, open_model(network, tokenizer)

    low, high = 1e-3, 0.5
    for _ in tracked(range(8 if design.noise else 0), "Finding the noise that the circuit bears"):
        middle = (low * high) ** 0.5
        low, high = (
            (middle, high) if copy_accuracy(made(middle)[1]) >= _LEAST_ACCURACY else (low, middle)
        )
    network, model = made(design.noise * low)
    heads = {name: names_of(getattr(design, name)) for name in ("previous", "induction")}
    result = Build(
        versions=versions_of(),
        out=str(out),
        family=model.description.family,
        fingerprint=model.description.fingerprint,
        options={
            "vocab" if name == "words" else name: v for name, v in (vars(design) | heads).items()
        },
        gains=planted.gains,
        noise_size=design.noise * low,
        copy_accuracy=copy_accuracy(model),
        circuit=design.truth(),
    )
    save_checkpoint(network, tokenizer, out)
    return result


def copy_accuracy(model: Model) -> float:
    probes = Settings(sequences=_SEQUENCES).fitted(model.vocabulary, model.context).draw()
    with model.at_work():
        return float(run_experiment(model, probes, record=False).intact.accuracy.mean())
