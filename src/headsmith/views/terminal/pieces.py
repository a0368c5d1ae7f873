"""Lines and tables. Everything is plain `Text`, so no token is ever read as markup."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from headsmith.probes.task import ROLES
from headsmith.results.base import ModelRecord, ProbeRecord
from headsmith.results.scores import Chance, HeadScores
from headsmith.views.text import inert, listed, number, setting, with_error

Item = TypeVar("Item")
Parts = Iterator[RenderableType]
BLANK = Text()


def line(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


def lead(first: str, rest: str, style: str = "bold") -> Text:
    return Text.assemble((inert(first), style), inert(rest))


def table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()
) -> Table:
    grid = Table(box=None, pad_edge=False, show_header=any(headers), header_style="dim")
    for column, header in enumerate(headers):
        grid.add_column(
            line(header), justify="right" if column in numeric else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*map(line, row))
    return grid


def labelled(rows: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(line(label), line(text))
    return grid


def heading(model: ModelRecord, probes: ProbeRecord, out_of_reach: Sequence[int]) -> Parts:
    yield lead(model.id, f": {setting(model, probes)}")
    if out_of_reach:
        yield line(
            "The repeat is out of reach of the sliding window in layers "
            f"{listed(map(str, out_of_reach))}. A shorter --length lets their heads copy.",
            "yellow",
        )


def score_table(heads: Mapping[str, HeadScores], chance: Chance) -> Table:
    rows = [
        [
            head,
            *(with_error(getattr(scores, role), getattr(scores, f"{role}_ci")) for role in ROLES),
        ]
        for head, scores in heads.items()
    ]
    rows.append(["chance", *(number(getattr(chance, role)) for role in ROLES)])
    return table(["head", "previous token", "duplicate token", "induction"], rows)


def thinned(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spread, with the first and the last."""
    picks = {round(n * (len(items) - 1) / (most - 1)) for n in range(most)}
    return [items[n] for n in sorted(picks)]
