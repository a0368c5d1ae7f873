"""How results show themselves. They cannot import views, so this module is handed to them."""

from headsmith.results.base import Result


def text(result: Result) -> str:
    from headsmith.views.terminal import as_text

    return as_text(result)
