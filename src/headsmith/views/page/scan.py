"""A scan: the map of heads."""

from headsmith.results.scan import Scan
from headsmith.views.page import common
from headsmith.views.page.blocks import Document, Facts, Prose, Section
from headsmith.views.page.text import text_sections
from headsmith.views.text import interval, listed, number, setting


def document(scan: Scan) -> Document:
    leaders = [
        (
            common.spoken(role).capitalize(),
            listed(f"{h} ({number(getattr(scan.heads[h], role))})" for h in scan.top(role)),
        )
        for role in ("induction", "previous_token", "duplicate_token")
    ]
    summary = (
        f"Copy accuracy is {interval(scan.copying.accuracy)}, and the loss "
        f"{interval(scan.copying.loss)} nats."
    )
    caveat = Prose(
        "A pattern is only a hint. headsmith find tests what the heads do.", style="note"
    )
    records = common.score_records(scan.heads)
    return Document(
        f"The heads of {scan.model.id}",
        setting(scan.model, scan.probes),
        [
            Section(
                "answer",
                "The best scores",
                [
                    Prose(summary, style="answer"),
                    *common.reach_warning(scan.out_of_reach),
                    Facts(leaders),
                    caveat,
                ],
            ),
            common.head_section(
                scan,
                common.score_measures(scan),
                records,
                scan.top()[0],
                note=common.chance_note(scan),
            ),
            *text_sections(scan.text),
            common.repeat_section(
                scan, [scan.model.id, *common.model_options(scan, scan.probes, scan.text)]
            ),
        ],
    )
