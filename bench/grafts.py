"""How near hand-built heads come to trained ones on prose, and where the loss lies.

The toy that `graft` saves is set beside three others: one that treats all tokens alike, a loud
two-token head, and that head with a quiet one-token head. Each is tuned to the original's accuracy.
"""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import torch

from headsmith.analysis.choosing import choose
from headsmith.analysis.engine import judge
from headsmith.api.loaded import opened
from headsmith.making.grafting import match
from headsmith.making.grafting.fitting import read_layers
from headsmith.making.grafting.material import gather
from headsmith.making.grafting.parts import Builder, toy_places
from headsmith.models.running import Plan
from headsmith.probes.repeats import Settings
from headsmith.results.graft import HeadSetting

GAIN, RESTS, LOUDNESS = 13, (0.9, 0.7, 0.55), (16, 24, 36, 54)
KINDS = ("no match", "wrong match", "right match")


def one_token(builder, alike=False):
    if alike:
        builder.fit = replace(builder.fit, rarity=torch.ones_like(builder.fit.rarity))
    builder.toy([])
    return lambda rest, loud: builder.write(HeadSetting(gain=GAIN, rest=rest, loudness=loud))


def two_token(builder, quiet=0.0):
    """A second carrier brings the token before last, and the loud head needs both to match."""
    chosen, fit = builder.chosen, builder.fit
    members = [*chosen.previous, *chosen.induction]
    carriers, readers = (
        [head for head in members if head.layer == place.layer][:2]
        for place in toy_places(chosen, [])
    )
    builder.remove(members)
    for back, head in enumerate(carriers, start=1):
        builder.shift(head, back)
    code = builder.carry(carriers, readers[0])
    seen = read_layers(builder.editor, fit, {readers[0].layer})[readers[0].layer]
    turned = code.roll(1, 1)  # so that the two tokens of a pair cannot be swapped
    now, last, before = (fit.earlier(back) for back in range(3))
    queries = code[now] * fit.rarity[now, None] + turned[last] * fit.rarity[last, None]
    pair = match.match_of(readers[0], seen, queries, code[last] + turned[before])
    copy = builder.copy(readers[0], seen)
    if quiet:
        match.match_of_code(readers[1], seen, code).write(GAIN, 0.7)
        builder.copy(readers[1], seen).write(quiet)

    def write(rest, loud):
        pair.write(1.5 * GAIN, rest + 0.1)
        copy.write(loud)

    return write


def kinds_of(window):
    """Whether each token has come before, and if so was ever followed as it now is."""
    followers = {}
    for token, following in pairwise(window):
        seen = followers.setdefault(token, set())
        yield 2 if following in seen else 1 if seen else 0
        seen.add(following)


def losses(model, report):
    return np.concatenate([judge(model, t, Plan()).loss for t in report.prose_tasks(model)])


def rows(name, found):
    """Each design's heads, accuracy and rise in prose loss, and that rise by kind of token."""
    with opened(name) as model:
        recipe = Settings().fitted(model.vocabulary, model.context)
        chosen, material = choose(model, recipe, found), gather(model, recipe, None)
        report = replace(material.report, others={"usual": material.report.others["usual"]})
        original, usual = report.scores(model), losses(model, report)
        kinds = np.concatenate([list(kinds_of(window)) for window in report.prose])
        wanted = material.tuning.scores(model).standing.copy_accuracy.value

        def row(label, heads, edited):
            scores, rise = report.scores(edited), losses(edited, report) - usual
            return {
                "heads": label,
                "hand-built": heads,
                **{test: f"{one.accuracy.mean():.2f}" for test, one in scores.copying.items()},
                "prose": f"{scores.rise_over(original).value:+z.3f}",
                **{k: f"{rise[kinds == n].sum() / len(rise):+z.3f}" for n, k in enumerate(KINDS)},
            }

        yield row("trained", 0, model)
        first = Builder(chosen, material)
        first.remove([*chosen.previous, *chosen.induction])
        yield row("all members removed", 0, first.editor.model)
        for label, heads, design in (
            ("one-token head", 2, one_token),
            ("the same, all tokens alike", 2, lambda builder: one_token(builder, alike=True)),
            ("two-token head", 3, two_token),
            ("the same, and a quiet one-token head", 4, lambda builder: two_token(builder, 4)),
        ):
            builder = Builder(chosen, material)
            builder.fit = first.fit
            write, edited, merits = design(builder), builder.editor.model, {}
            quick = material.tuning.resuming_at(edited, toy_places(chosen, [])[0].layer)
            for rest, loud in product(RESTS, LOUDNESS):
                write(rest, loud)
                standing = quick.scores(edited).standing
                accuracy = min(wanted, standing.copy_accuracy.value)
                merits[rest, loud] = accuracy, -standing.prose_loss.value
            write(*max(merits, key=merits.get))
            yield row(label, heads, edited)
