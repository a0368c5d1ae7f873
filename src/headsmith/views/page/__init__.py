"""One self-contained HTML file for any result."""

from importlib import import_module
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from headsmith.results.attention import Example
from headsmith.results.base import ModelResult, Result
from headsmith.views.page.blocks import Attention, Document, Figure, Playground, Prose, Records
from headsmith.views.text import cautions, inert, legible, number, with_error


def document(result: Result) -> Document:
    """Each kind of result has a module of the same name."""
    page: Document = import_module(f"{__name__}.{result.view_name}").document(result)
    warnings = cautions(result.model) if isinstance(result, ModelResult) else []
    first = page.sections[0]
    first.blocks = [*(Prose(text, style="warning") for text in warnings), *first.blocks]
    return page


def render(result: Result) -> str:
    page = document(result)
    figures = list({id(figure): figure for figure in page.every(Figure)}.values())
    examples = list({id(b.example): b.example for b in page.every(Attention)}.values())
    scripts = [_asset("page.js"), _asset("attention.js")]
    if next(page.every(Playground), None):
        scripts += [_asset("forward.js"), _asset("playground.js")]
    if figures:
        scripts.insert(
            0, Markup((files("plotly") / "package_data/plotly.min.js").read_text("utf-8"))
        )
    environment = Environment(
        loader=PackageLoader(__name__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    places = {id(item): index for items in (figures, examples) for index, item in enumerate(items)}
    environment.filters |= {"inert": inert, "cells": _cells, "place": lambda item: places[id(item)]}
    return environment.get_template("page.html").render(
        page=page,
        style=_asset("page.css"),
        scripts=scripts,
        data={
            "figures": [figure.spec for figure in figures],
            "examples": list(map(_shown, examples)),
        },
    )


def _asset(name: str) -> Markup:
    return Markup((files(__name__) / "assets" / name).read_text("utf-8"))


def _shown(example: Example) -> dict[str, Any]:
    return {"tokens": [legible(token) for token in example.tokens], "patterns": example.patterns}


def _cells(records: Records, digits: int) -> list[list[tuple[str, bool]]]:
    """The header and each row, as (text, is it a column of numbers)."""
    columns = [
        name for name in dict.fromkeys(k for r in records for k in r) if not name.endswith(" ±")
    ]
    numeric = {c: any(isinstance(r.get(c), int | float) for r in records) for c in columns}

    def cell(record: dict[str, Any], column: str) -> str:
        value = record.get(column)
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, float) or value is None:
            error = record.get(f"{column} ±")
            return (
                with_error(value, error)
                if value is not None and error is not None
                else number(value, digits)
            )
        return (
            legible(value)
            if column.endswith("token") and isinstance(value, str)
            else inert(str(value))
        )

    header = [(inert(column), numeric[column]) for column in columns]
    return [header, *([(cell(record, c), numeric[c]) for c in columns] for record in records)]
