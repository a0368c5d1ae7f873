"""The brief parts of a Document. Everything is plain `Text`, so no token is read as markup."""

import io
import re
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from headsmith.results.base import Result
from headsmith.views.accounts import document_of
from headsmith.views.document import (
    Block,
    Choice,
    Detail,
    Document,
    Facts,
    Group,
    Prose,
    Quote,
    Section,
    Table,
)
from headsmith.views.text import inert

_STYLES = {"note": "dim", "warning": "yellow", "heading": "bold"}
_MARKS = {"attended": ("⟨", "⟩"), "current": ("[", "]"), "next": (" →", "")}


def show(result: Result) -> None:
    console = Console()
    if console.is_terminal and result.kind != "toy":
        console.print(*_parts(document_of(result)), sep="\n")
    else:
        console.out(as_text(result, console.width), end="", highlight=False)


def as_text(result: Result, width: int = 100) -> str:
    document, buffer = document_of(result), io.StringIO()
    if document.verbatim:
        return "\n".join(map(inert, document.verbatim.expandtabs(4).split("\n")))
    console = Console(file=buffer, width=width, color_system=None, force_jupyter=False)
    console.print(*_parts(document), sep="\n")
    return re.sub(" +\n", "\n", buffer.getvalue())  # tables pad their last column


def _parts(document: Document) -> Iterator[RenderableType]:
    yield Text.assemble((inert(document.subject), "bold"), inert(f": {document.setting}"))
    for number, section in enumerate(s for s in document.every(Section) if s.brief):
        before = None
        for block in _brief(section):
            drawn = _drawn(block)
            if before is None and number and isinstance(drawn, Text):
                drawn = Text.assemble((f"{inert(section.title)}. ", "bold"), drawn)
            # A blank line opens each section, step, and table that no sentence leads into.
            opens = isinstance(drawn, Grid) or (isinstance(block, Prose) and block.lead)
            urgent = isinstance(block, Prose) and block.style == "warning"
            if not urgent and (before is None or (opens and not _leads_in(before))):
                yield Text()
            yield drawn
            before = block


def _leads_in(block: Block) -> bool:
    return isinstance(block, Prose) and block.text.endswith(":")


def _brief(block: Block) -> Iterator[Block]:
    if isinstance(block, Choice) and block.brief and block.options:
        block = Group(block.options[block.chosen or next(iter(block.options))])
    if isinstance(block, Group | Section) and not isinstance(block, Detail):
        yield from (inner for child in block.children() for inner in _brief(child))
    elif isinstance(block, Table):
        if block.brief or (block.brief is None and block.records and not block.folded):
            yield block
    elif isinstance(block, Prose | Quote) or (isinstance(block, Facts) and block.pairs):
        yield block


def _drawn(block: Block) -> Text | Grid:
    if isinstance(block, Prose):
        lead = inert(f"{block.lead} ") if block.lead else ""
        return Text.assemble((lead, "bold"), (inert(block.text), _STYLES.get(block.style, "")))
    if isinstance(block, Quote):
        text = Text.assemble((inert(f"{block.label}: "), "bold"))
        for piece in block.passage.pieces:
            shown = inert(piece.text)
            for before, after in (_MARKS[m] for m in (piece.mark, *piece.also) if m in _MARKS):
                shown = f"{before}{shown}{after}"
            text.append(shown, "cyan" if piece.mark in _MARKS else "")
        return text
    if isinstance(block, Facts):
        grid = Grid.grid(padding=(0, 2))
        grid.add_column(style="bold", no_wrap=True)
        grid.add_column(overflow="fold")
        for pair in block.pairs.items():
            grid.add_row(*(Text(inert(part)) for part in pair))
        return grid
    assert isinstance(block, Table)
    records, columns = block.brief or block.records, block.brief_columns or block.columns
    grid = Grid(box=None, pad_edge=False, header_style="dim")
    cut = f" ({len(records)} of {len(block.records)})" if len(records) < len(block.records) else ""
    for column in columns:
        header = Text(inert(column + (cut if column == columns[0] else "")))
        grid.add_column(
            header, justify="right" if column in block.numeric else "left", overflow="fold"
        )
    for record in records:
        grid.add_row(*(Text(block.cell(record, column)) for column in columns))
    return grid
