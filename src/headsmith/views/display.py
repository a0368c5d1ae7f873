"""What a result's own methods show. Each medium is imported when it is first needed."""

import html
from typing import Any

from headsmith.results.base import Result


def text(result: Result) -> str:
    from headsmith.views.terminal import as_text

    return as_text(result)


def page(result: Result) -> str:
    from headsmith.views.page import render

    return render(result)


def in_notebook(result: Result) -> str:
    """In a frame, so that the page's style and scripts stay out of the notebook's."""
    return (
        f'<iframe title="headsmith {result.kind}" sandbox="allow-scripts allow-downloads" '
        f'style="width:100%;height:760px;border:0" srcdoc="{html.escape(page(result))}"></iframe>'
    )


def figures(result: Result) -> dict[str, Any]:
    from plotly.graph_objects import Figure as PlotlyFigure

    from headsmith.views.accounts import document_of
    from headsmith.views.document import Figure
    from headsmith.views.page import saved_layout

    document = document_of(result)
    return {
        block.name: PlotlyFigure(block.spec).update_layout(
            saved_layout(document, block), template="simple_white"
        )
        for block in document.every(Figure)
    }


def tables(result: Result) -> dict[str, list[dict[str, Any]]]:
    from headsmith.views.accounts import document_of
    from headsmith.views.document import Table

    return {block.name: block.plain() for block in document_of(result).every(Table) if block.name}
