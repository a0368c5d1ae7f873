"""A planted circuit, a graft and a training run."""

from collections.abc import Mapping
from typing import Any

from headsmith.handmade.toy import Toy
from headsmith.results.build import Build, Planted
from headsmith.results.graft import Graft, Standing, VolumeControl
from headsmith.results.train import Training
from headsmith.views import charts
from headsmith.views.accounts import shared
from headsmith.views.document import (
    Block,
    Document,
    Facts,
    Figure,
    Playground,
    Prose,
    Row,
    Section,
    Table,
)
from headsmith.views.text import counted, listed, number, spoken


def of_build(build: Build) -> Document:
    options, blocks = dict(build.options), list[Block]()
    if build.circuit:
        blocks += _planted(build.circuit, options)
    if build.toy:
        del options["layers"]  # the toy says how many
        said = f"On random sequences its probabilities are within {build.largest_difference:.1g} "
        blocks += [
            Prose(f"{said}of the trace's. Other heads do nothing."),
            shared.toy_table(Toy(**build.toy)),
        ]
    sections = [
        Section("answer", "What was planted", blocks),
        shared.repeat_section(build, [], {"out": build.out, **options}),
        shared.playground_section(Playground(toy=build.toy)),
    ]
    setting = f"a {build.family} checkpoint with copy accuracy {number(build.copy_accuracy)}"
    return Document("A planted circuit", build.out, setting, sections)


def _planted(circuit: Planted, options: Mapping[str, Any]) -> list[Block]:
    layers, heads = (int(str(options[name])) for name in ("layers", "heads"))
    places = {f"{layer}.{number}": 0.0 for layer in range(layers) for number in range(heads)}
    members = [*circuit.previous_token_heads, *circuit.induction_heads, *circuit.other_route]
    places |= dict.fromkeys(members, 1.0) | dict.fromkeys(circuit.decoys, -1.0)
    spec = charts.head_map(places, layers, heads, "role")
    spec["data"][0]["colorbar"] |= {
        "tickvals": [-1, 0, 1],
        "ticktext": ["decoy", "empty", "member"],
    }
    facts = {
        "Previous-token heads": listed(circuit.previous_token_heads),
        "Induction heads": listed(circuit.induction_heads),
        **{f"Head {head}": job for head, job in circuit.other_route.items()},
        "Decoys": listed(f"{head} ({kind})" for head, kind in circuit.decoys.items()),
        "find should say": circuit.verdict,
    }
    return [
        Facts(facts),
        Figure("planted heads", spec, "Where the heads are."),
        Table("edges", [edge.model_dump() for edge in circuit.edges], brief=[]),
    ]


def of_training(run: Training) -> Document:
    records = [{spoken(name): value for name, value in point} for point in run.curve]
    steps, loss, *rest = ([record[name] for record in records] for name in records[0])
    scores = dict(zip(list(records[0])[2:], rest, strict=True))
    figures = [
        Figure(
            "loss", charts.over_steps(steps, {"loss": loss}, "loss, nats"), "The training loss."
        ),
        Figure("scores", charts.over_steps(steps, scores, "score"), "On default probes."),
    ]
    blocks = [
        Row(figures),
        Table("curve", records, "Every checkpoint", brief=shared.thinned(records, 11)),
        Prose("Scores are the best head's. Give this folder to find or to timeline.", "note"),
    ]
    setting = "{layers} layers × {heads} heads, {positions} positions, {recipe} recipe, seed {seed}"
    setting = f"{setting.format_map(run.options)}; {counted(len(records), 'checkpoint')}"
    repeat = shared.repeat_section(run, [], {"out": run.out, **run.options})
    sections = [Section("answer", "The run", blocks), repeat]
    return Document("Training a small model", run.out, setting, sections)


_TESTS = {
    "unseen": "words kept out of the fit",
    "usual": "the usual probes",
    "rare": "rare words",
    "one_token": "one matching token",
}


def _columns(standing: Standing) -> dict[str, Any]:
    return {spoken(name): estimate for name, estimate in standing}


def of_graft(graft: Graft) -> Document:
    standings, original, model = graft.standings, graft.original, graft.model
    accuracies = [s.copy_accuracy for s in standings.values()]
    rises = [s.prose_loss.value - original.prose_loss.value for s in standings.values()]
    facts = {
        f"Shift in {head}": f"Its attention one step back is now {score:.2f}."
        for head, score in graft.shift.items()
    }
    if graft.chosen is not None:
        tuned = next(iter(graft.curve[graft.chosen].settings.values()))
        heads = listed(graft.induction_heads)
        if tuned.gain is not None:
            compared = "one token" if tuned.prefix == 1 else f"up to {tuned.prefix} tokens"
            facts["Match"] = (
                f"In {heads}, on {compared}: gain {tuned.gain:g}, resting level {tuned.rest:g}."
            )
        if tuned.loudness is not None:
            facts["Copy"] = f"In {heads}: loudness {tuned.loudness:g}."
    if graft.removed:
        facts["Removed"] = listed(graft.removed)
    notes = [
        f"Judged on {graft.probes.sequences} probes and {graft.prose_tokens:,} tokens of "
        f"{graft.prose}, kept out of the fit."
    ]
    allowed = rises[1] if graft.allow is None else graft.allow
    if graft.curve and rises[2] > allowed:
        notes.append(
            "The limit on prose was set on the tuning text. On this text the graft exceeds it by "
            f"{rises[2] - allowed:.3f} nats."
        )
    if graft.kept_keys:
        notes.append(
            f"Other heads share the keys of {listed(graft.kept_keys)}, so those keys are "
            "still the learned ones, and only the queries were replaced."
        )
    if graft.kept_values:
        notes.append(
            f"Other heads share the values of {listed(graft.kept_values)}, so only their "
            "outputs were replaced."
        )
    charted = {
        "copy accuracy": charts.bars({"": accuracies}, standings, "", "copy accuracy"),
        "prose loss": charts.bars({"": rises}, standings, "", "rise in prose loss, nats"),
    }
    blocks = [
        Prose(
            "On words kept out of the fit, the graft moves copy accuracy by "
            f"{accuracies[2].value - accuracies[0].value:+z.2f} and prose loss by "
            f"{rises[2]:+z.3f} nats (wiped: {rises[1]:+z.3f}). It is saved in {graft.out}.",
            "answer",
        ),
        *([Prose(_verdict(graft.control), "answer")] if graft.control else []),
        Facts(facts),
        Row([Figure(name, spec, "On data kept out of the fit.") for name, spec in charted.items()]),
        *([_by_test(graft.control)] if graft.control else []),
        Table(
            "standings",
            [{"model": name, **_columns(standing)} for name, standing in standings.items()],
            digits=3,
            brief=[] if graft.control else None,
        ),
        *(Prose(note, "note") for note in (*notes, *graft.notes)),
    ]
    stock = graft.prose in ("the package's own prose", "generated sequences")
    options = {
        "out": graft.out,
        "part": graft.part,
        "heads": graft.induction_heads,
        "allow": graft.allow if graft.induction_heads else None,
        "prose": None if stock else graft.prose,
        "field": graft.field,
        **shared.probe_options(graft.probes),
        "sequences": graft.search_sequences,
    }
    sections = [
        Section("answer", "The graft", blocks, terms=["wiped"]),
        _control(graft.control) if graft.control else None,
        _trials(graft) if graft.curve else None,
        shared.repeat_section(graft, [model.id], options),
    ]
    setting = shared.setting(model, graft.probes)
    return Document(f"Hand-built weights in {model.id}", model.id, setting, sections)


def _verdict(control: VolumeControl) -> str:
    calls: dict[str, list[str]] = {"better": [], "worse": [], "no clear difference": []}
    for name, lead in control.lead.items():
        clear = abs(lead.value) > (lead.half_width or 1)
        call = "no clear difference" if not clear else "better" if lead.value > 0 else "worse"
        calls[call].append(_TESTS[name])
    said = "; ".join(f"{call} on {listed(tests)}" for call, tests in calls.items() if tests)
    return f"Against the trained heads, turned up at no more cost to prose: {said}."


def _by_test(control: VolumeControl) -> Table:
    original = control.trained[control.scales.index(1)]
    records = [
        {
            "copy accuracy on": _TESTS[name],
            "original": original.accuracy[name].value,
            "grafted": control.grafted.accuracy[name].value,
            "lead over the control": lead,
        }
        for name, lead in control.lead.items()
    ]
    return Table("leads", records)


def _control(control: VolumeControl) -> Section:
    trades = {
        "trained heads, scaled": control.trained,
        "grafted heads, scaled": control.grafted_curve,
        "the graft as saved": [control.grafted],
    }
    figures = [
        Figure(
            f"control: {name}",
            charts.chart(
                [
                    charts.line(
                        label,
                        [trade.prose_rise.value for trade in points],
                        [trade.accuracy[name] for trade in points],
                        index,
                        size=7 if "scaled" in label else 13,
                    )
                    for index, (label, points) in enumerate(trades.items())
                ],
                charts.axis("rise in prose loss, nats"),
                charts.axis("copy accuracy"),
            ),
            f"On {_TESTS[name]}.",
        )
        for name in control.lead
    ]
    names = [f"trained × {scale:g}" for scale in control.scales]
    names += [f"grafted × {scale:g}" for scale in control.grafted_scales]
    records = [
        {"heads": name, "prose rise": trade.prose_rise}
        | {spoken(test): accuracy for test, accuracy in trade.accuracy.items()}
        for name, trade in zip(names, [*control.trained, *control.grafted_curve], strict=True)
    ]
    blocks = [Row(figures), Table("control", records, "Copy accuracy at each volume")]
    return Section("control", "Against the trained heads, turned up", blocks, brief=False)


def _trials(graft: Graft) -> Section:
    assert graft.chosen is not None and graft.tuning_original is not None
    tried = [trial.standing for trial in graft.curve]
    groups = {"tried": tried, "chosen": [tried[graft.chosen]], "original": [graft.tuning_original]}
    data = [
        charts.line(
            name,
            [s.prose_loss.value for s in points],
            [s.copy_accuracy.value for s in points],
            index,
            mode="markers",
            size=13 if index else 7,
        )
        for index, (name, points) in enumerate(groups.items())
    ]
    data.append(charts.line("limit on prose", [graft.prose_limit] * 2, [0, 1], None))
    spec = charts.chart(data, charts.axis("prose loss, nats"), charts.axis("copy accuracy"), 380)
    records = [
        {"trial": n, "chosen": n == graft.chosen}
        | next(iter(trial.settings.values())).model_dump(exclude_none=True, exclude={"prefix"})
        | _columns(trial.standing)
        for n, trial in enumerate(graft.curve)
    ]
    blocks = [
        Figure("curve", spec, "Each setting that was tried, on the tuning data."),
        Table("curve", records, "Every trial"),
    ]
    return Section("curve", "Copying against prose", blocks)
