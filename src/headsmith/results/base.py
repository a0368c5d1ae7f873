"""What all results share: strict JSON, saving, and the record of how they were made."""

import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from headsmith.files import PathLike, write_text

FORMAT = 2
Size = Annotated[int, Field(gt=0, le=1024)]  # a page draws a cell for each


class Record(BaseModel):
    model_config = ConfigDict(
        allow_inf_nan=False,
        defer_build=True,  # schemas are built on first use, which keeps `trace` quick to start
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Estimate(Record):
    """A mean over sequences (or tokens) with its 95% interval, which one cannot give."""

    value: float
    low: float | None = None
    high: float | None = None
    sequences: int

    @property
    def half_width(self) -> float | None:
        return None if self.high is None else self.high - self.value


class AdapterRecord(Record):
    """A PEFT adapter, merged into the weights of its base."""

    kind: str
    base: str
    base_commit: str | None


class ModelRecord(Record):
    id: str
    revision: str | None
    commit: str | None
    fingerprint: str
    family: str
    layers: Size
    heads: Size
    dtype: str
    device: str
    # Results saved before these two were recorded have null.
    has_tokenizer: bool | None = None
    width: int | None = None
    layers_without_heads: list[int] = []
    adapter: AdapterRecord | None = None  # `id` and `commit` are then the adapter's own

    @property
    def head_count(self) -> int:
        return (self.layers - len(self.layers_without_heads)) * self.heads


class ProbeRecord(Record):
    kind: Literal["varied", "classic"]
    pool: str = "common"  # the kind of token, or the text that they came from
    sequences: int
    length: int
    seed: int
    first_run: list[int]  # where each sequence's first run starts
    second_run: int
    tokens: list[list[int]]


def _display() -> Any:
    from headsmith.views import display

    return display


class Result(Record):
    format: Literal[2] = 2
    kind: str
    versions: dict[str, str]
    # By option, the files that were read, as they were named; null for data given in Python.
    inputs: dict[str, str | None] = {}

    def __str__(self) -> str:
        return str(_display().text(self))

    __repr__ = __str__  # the default would print every number

    def _repr_html_(self) -> str:
        return str(_display().in_notebook(self))

    def to_html(self) -> str:
        """The self-contained page."""
        return str(_display().page(self))

    def figures(self) -> dict[str, Any]:
        """The page's figures by name, as Plotly objects."""
        return dict(_display().figures(self))

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """The page's tables by name, as records that `pandas.DataFrame` takes."""
        return dict(_display().tables(self))

    def to_json(self) -> str:
        return self.model_dump_json()

    def to_dict(self) -> dict[str, object]:
        return self.model_dump(mode="json")

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write the JSON document, which `headsmith.read` opens again."""
        return write_text(path, self.to_json() + "\n", force)


class ModelResult(Result):
    model: ModelRecord


def versions_of(packages: Iterable[str] = ("torch", "transformers")) -> dict[str, str]:
    found = {name: version(name) for name in ("headsmith", "numpy", *packages)}
    return {"python": platform.python_version(), **found}
