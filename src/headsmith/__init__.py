"""Build an induction circuit by hand, find it in a real model, and compare the two."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headsmith.errors import HeadsmithError

if TYPE_CHECKING:
    from headsmith.api.loaded import LoadedModel as LoadedModel
    from headsmith.api.loaded import load as load
    from headsmith.api.make import build as build
    from headsmith.api.make import graft as graft
    from headsmith.api.make import train as train
    from headsmith.api.measure import ablate as ablate
    from headsmith.api.measure import find as find
    from headsmith.api.measure import scan as scan
    from headsmith.api.saved import read as read
    from headsmith.api.saved import report as report
    from headsmith.api.sweeping import compare as compare
    from headsmith.api.sweeping import timeline as timeline
    from headsmith.api.tracing import toy as toy
    from headsmith.api.tracing import trace as trace
    from headsmith.handmade.toy import Toy as Toy

# Imported on first use: torch takes seconds, and the toy has no need of it.
_HOMES = {
    "LoadedModel": "loaded",
    "Toy": "tracing",
    "ablate": "measure",
    "build": "make",
    "compare": "sweeping",
    "find": "measure",
    "graft": "make",
    "load": "loaded",
    "read": "saved",
    "report": "saved",
    "scan": "measure",
    "timeline": "sweeping",
    "toy": "tracing",
    "train": "make",
    "trace": "tracing",
}
__all__ = ["HeadsmithError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'headsmith' has no attribute {name!r}")
    return getattr(import_module(f"headsmith.api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
