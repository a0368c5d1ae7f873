"""Original, wiped and grafted, and the trade between copying and prose."""

from headsmith.results.graft import Graft, Standing
from headsmith.views import summaries
from headsmith.views.figures.charts import Spec, axis, bars, chart, line
from headsmith.views.page import common
from headsmith.views.page.blocks import Document, Element, Facts, Figure, Prose, Row, Section, Table
from headsmith.views.text import setting


def _columns(standing: Standing) -> dict[str, float | None]:
    return {
        key: value
        for name, part in standing
        for key, value in common.columns(common.spoken(name), part).items()
    }


def document(graft: Graft) -> Document:
    standings, names = graft.standings.values(), list(graft.standings)
    rises = [s.prose_loss.value - graft.original.prose_loss.value for s in standings]
    accuracy = bars({"": [s.copy_accuracy.value for s in standings]}, names, "", "copy accuracy")
    blocks: list[Element] = [
        Prose(summaries.graft_outcome(graft), style="answer"),
        Facts(summaries.grafted(graft)),
        Row(
            [
                Figure("copy accuracy", accuracy, "On words and distances kept out of the fit."),
                Figure(
                    "prose loss",
                    bars({"": rises}, names, "", "rise in prose loss, nats"),
                    "On prose kept out of the fit.",
                ),
            ]
        ),
        Table("standings", [{"model": name, **_columns(s)} for name, s in graft.standings.items()]),
        *(Prose(note, style="note") for note in summaries.graft_notes(graft)),
    ]
    sections = [Section("answer", "The graft", blocks)]
    if graft.curve:
        records = [
            {"trial": n, "chosen": n == graft.chosen, **_columns(t.standing)}
            for n, t in enumerate(graft.curve)
        ]
        figure = Figure(
            "curve", _curve(graft), "Each setting of the match that was tried, on the tuning data."
        )
        sections.append(
            Section(
                "curve",
                "Copying against prose",
                [figure, Table("curve", records, folded="Every trial")],
            )
        )
    probes = graft.probes.model_copy(update={"sequences": graft.search_sequences})
    own = None if graft.prose in ("the package's own prose", "generated sequences") else graft.prose
    options = common.as_options(
        {
            "out": graft.out,
            "part": graft.part,
            "heads": graft.induction_heads,
            "allow": graft.allow if graft.induction_heads else None,
            "field": graft.field,
            "prose": own,
        }
    )
    sections.append(
        common.repeat_section(
            graft, [graft.model.id, *options, *common.model_options(graft, probes)]
        )
    )
    return Document(
        f"Hand-built weights in {graft.model.id}", setting(graft.model, graft.probes), sections
    )


def _curve(graft: Graft) -> Spec:
    assert graft.chosen is not None and graft.tuning_original is not None
    tried = [trial.standing for trial in graft.curve]
    groups = {"tried": tried, "chosen": [tried[graft.chosen]], "original": [graft.tuning_original]}
    data = []
    for index, (name, points) in enumerate(groups.items()):
        dots = line(
            name,
            [s.prose_loss.value for s in points],
            [s.copy_accuracy.value for s in points],
            index,
            mode="markers",
        )
        dots["marker"]["size"] = 13 if index else 7
        data.append(dots)
    data.append(line("limit on prose", [graft.prose_limit] * 2, [0, 1], None))
    return chart(data, axis("prose loss, nats"), axis("copy accuracy"), 380)
