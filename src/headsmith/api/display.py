"""How results show themselves. They cannot import views, so this module is handed to them."""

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

    from headsmith.views.page import document
    from headsmith.views.page.blocks import Figure

    return {
        block.name: PlotlyFigure(block.spec).update_layout(template="simple_white")
        for block in document(result).every(Figure)
    }


def tables(result: Result) -> dict[str, list[dict[str, Any]]]:
    from headsmith.views.page import document
    from headsmith.views.page.blocks import Table

    return {block.name: block.records for block in document(result).every(Table) if block.name}
