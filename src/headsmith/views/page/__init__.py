"""A Document as one self-contained HTML file."""

from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from headsmith.handmade.toy import STOCK, Toy, sentences
from headsmith.results.base import Result
from headsmith.views.accounts import document_of
from headsmith.views.charts import SAVED_WIDTH, Spec, standalone
from headsmith.views.document import Attention, Document, Figure, Playground, Section, Table
from headsmith.views.terms import TERMS
from headsmith.views.text import inert, legible


def render(result: Result) -> str:
    page = document_of(result)
    figures = list({id(figure): figure for figure in page.every(Figure)}.values())
    examples = list({id(b.example): b.example for b in page.every(Attention)}.values())
    scripts = [_asset("page.js"), _asset("attention.js")]
    if next(page.every(Playground), None):
        scripts += [_asset(f"{name}.js") for name in ("forward", "lessons", "editor", "playground")]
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
    environment.filters |= {"inert": inert, "place": lambda item: places[id(item)]}
    data: dict[str, object] = {
        "figures": [{**figure.spec, "saved": saved_layout(page, figure)} for figure in figures],
        "examples": [dict(e) | {"tokens": list(map(legible, e.tokens))} for e in examples],
    }
    if playground := next(page.every(Playground), None):
        toys = {name: Toy.read(name).to_dict() for name in STOCK}
        data |= {"start": vars(playground), "toys": toys, "sentences": sentences()}
    return environment.get_template("page.html").render(
        page=page, terms=_terms(page), style=_asset("page.css"), scripts=scripts, data=data
    )


def saved_layout(page: Document, figure: Figure) -> Spec:
    heading = f"{page.subject}: {figure.name}"
    return standalone(figure.spec, heading, figure.caption) | {"width": SAVED_WIDTH}


def _terms(page: Document) -> dict[str, dict[str, str]]:
    """By section, those that it is the first to use."""
    left, found = dict(TERMS), {}
    for section in page.every(Section):
        tables = (table for table in section.every(Table) if table.name and table.on_page)
        used = [*section.terms, *(column for table in tables for column in table.columns)]
        found[section.id] = {term: left.pop(term) for term in used if term in left}
    return found


def _asset(name: str) -> Markup:
    return Markup((files(__name__) / "assets" / name).read_text("utf-8"))
