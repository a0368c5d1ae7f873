"""A user's file, or standard input, as plain text or as records from JSON or a table."""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, islice
from numbers import Integral
from pathlib import Path
from typing import Any

from headsmith.errors import HeadsmithError, first_line

PIECE = 16384  # characters at a time
_MOST_AT_ONCE = 100_000_000  # characters of one line, cell or JSON array
_ABOVE_HEADER = 10  # lines of titles and notes that a table may begin with
_JSON, _TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
SUFFIXES = (*_JSON, *_TABLES, ".txt", ".md", ".gz", ".bz2", ".xz", ".zst")
_DELIMITERS = ",;\t"
_OPENS_AS_JSON = re.compile(
    r"""[\s\[]*\{\s*"[^"\n]*"\s*:      # an object, perhaps in an array
      | \s*\[\s*"(\\.|[^"\\\n])*"\s*(,\s*"|\]\s*$)   # an array of strings
      | \s*\[[\s\[]*\d+\s*,[\d\s,\[\]]*$             # token ids""",
    re.VERBOSE,
)
_COLUMN_NAME = re.compile(r"(\w[\w .:()/-]{0,39})?")  # prose has a space after its commas


@dataclass(frozen=True)
class Entry:
    number: int  # from 1: the line, or the place in an array
    place: str  # for messages: "Line 3 of a.jsonl"
    value: Any


@dataclass(frozen=True)
class PlainText:
    chunks: Iterable[str]


def same_name(a: object, b: str) -> bool:
    return str(a).strip().casefold() == b.strip().casefold()


def plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def is_ids(items: list[Any]) -> bool:
    return bool(items) and isinstance(plain(items[0]), Integral)


def is_chat(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], Mapping) and {"role", "content"} <= set(items[0])


def require_messages(messages: list[Any], place: str) -> list[dict[str, Any]]:
    """A template would write a missing content as "None"."""
    for message in messages:
        if not is_chat([message]) or (
            message.get("content") is None and "tool_calls" not in message
        ):
            raise HeadsmithError(f"A message in {place} lacks its role or content. Add it.")
    return messages


def existing_file(name: str | os.PathLike[str], advice: str = "") -> Path | None:
    """None for "-", which is standard input."""
    if os.fspath(name) == "-":
        return None
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        raise HeadsmithError(f"{name} is a folder. Give one file.{advice}")
    if not os.path.exists(path):
        raise HeadsmithError(
            f"There is no file {name}. If you meant a file, check its path.{advice}"
        )
    return path


class File:
    """With no path, standard input. `columns` are names by which a table's header is known."""

    def __init__(self, path: Path | None, columns: Collection[str]) -> None:
        self.path, self.columns = path, columns
        self.name = path.name if path else "standard input"

    def read(self) -> PlainText | Iterator[Entry]:
        chunks = self._chunks()
        first = next(chunks, "")
        chunks = chain([first], chunks)
        suffixes = {suffix.lower() for suffix in self.path.suffixes[-2:]} if self.path else set()
        if suffixes & {*_JSON} or _OPENS_AS_JSON.match(first):
            return self._json(self._lines(chunks))
        if header := self._header(first, certain=bool(suffixes & {*_TABLES})):
            return self._table(self._lines(chunks), *header)
        return PlainText(chunks)

    def _chunks(self) -> Iterator[str]:
        from xopen import xopen

        wrong = (
            f"{self.name} is not UTF-8 or UTF-16 text: it has another encoding, or is not text. "
            "Save it as UTF-8 text, JSON Lines or CSV."
        )
        with ExitStack() as stack:
            source = stack.enter_context(self.path.open("rb")) if self.path else sys.stdin.buffer
            try:
                stream = io.BufferedReader(xopen(source, "rb", threads=0))  # type: ignore[type-var]
                text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]))
                stack.callback(_let_go, text)
                while chunk := text.read(PIECE):
                    if "\0" in chunk:
                        raise UnicodeError
                    yield chunk
            except UnicodeError as error:
                raise HeadsmithError(wrong) from error
            except Exception as error:  # each kind of compression has errors of its own
                raise HeadsmithError(
                    f"{self.name} cannot be read to its end ({first_line(error)}). Copy it again."
                ) from error

    def _lines(self, chunks: Iterable[str]) -> Iterator[str]:
        begun: list[str] = []
        for chunk in chunks:
            *ended, rest = chunk.split("\n")
            for end in ended:
                yield "".join([*begun, end, "\n"])
                begun = []
            begun.append(rest)
            self._require_small(PIECE * (len(begun) - 1))
        yield "".join(begun)

    def _require_small(self, characters: int) -> None:
        if characters > _MOST_AT_ONCE:
            raise HeadsmithError(
                f"{self.name} has a line or a JSON value of over {_MOST_AT_ONCE:,} characters. "
                "Save it as JSON Lines, with one record on each line."
            )

    def _json(self, lines: Iterator[str]) -> Iterator[Entry]:
        filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
        for index, (number, line) in enumerate(filled):
            if index == 0 and line.rstrip().endswith(("[", "{", ",", ":")):
                line = self._joined(line, lines)  # one value over many lines, and not one a line
            yield from self._values(line, number)

    def _joined(self, first: str, lines: Iterable[str]) -> str:
        whole = io.StringIO()
        for line in chain([first], lines):
            whole.write(line)
            self._require_small(whole.tell())
        return whole.getvalue()

    def _values(self, text: str, line: int) -> Iterator[Entry]:
        decoder, start, filled = json.JSONDecoder(), 0, re.compile(r"\S")
        first_line_number, counted = line, 0
        while found := filled.search(text, start):
            line, counted = line + text.count("\n", counted, found.start()), found.start()
            try:
                value, start = decoder.raw_decode(text, found.start())
            except json.JSONDecodeError as error:
                line = first_line_number + text.rstrip().count("\n", 0, error.pos)
                raise HeadsmithError(
                    f"Line {line} of {self.name} is not JSON ({error.msg}, column {error.colno}). "
                    "Give an array of objects, or one object on each line."
                ) from error
            except (RecursionError, ValueError) as error:
                raise HeadsmithError(
                    f"Line {line} of {self.name} is nested too deeply, or holds a huge number. "
                    "Keep only the fields that are needed."
                ) from error
            yield Entry(line, f"Line {line} of {self.name}", value)

    def _header(self, opening: str, certain: bool) -> tuple[int, str] | None:
        """How many lines come before a table's header, and its delimiter; if this is a table."""
        lines = opening.split("\n")
        guesses = []
        for skip, line in enumerate(lines[:_ABOVE_HEADER]):
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                cells = next(csv.reader([line], delimiter=delimiter), [])
                named = any(same_name(cell, name) for cell in cells for name in self.columns)
                rows = islice(
                    filter(
                        None, csv.reader(lines[skip:], delimiter=delimiter, skipinitialspace=True)
                    ),
                    4,
                )
                regular = list(map(len, rows)) in ([len(cells)] * n for n in (2, 3, 4))
                wide = len(cells) > 1 and all(map(_COLUMN_NAME.fullmatch, cells))
                if named and (certain or wide or (regular if len(cells) > 1 else skip == 0)):
                    return skip, delimiter
                if any(cells) and (certain or (wide and regular and skip == 0)):
                    guesses.append((skip, delimiter))
        return next(iter(guesses), None)

    def _table(self, lines: Iterator[str], skip: int, delimiter: str) -> Iterator[Entry]:
        first = next(islice(lines, skip, None))
        spaced = f"{delimiter} " in first  # as typed by hand; otherwise a cell's spaces are its own
        reader = csv.reader(
            chain([first], lines), delimiter=delimiter, strict=True, skipinitialspace=spaced
        )
        advice = "Put each cell that holds a delimiter, a line break or a quote in double quotes."
        header: list[str] = []
        while True:
            line = skip + reader.line_num + 1
            place, limit = f"Line {line} of {self.name}", csv.field_size_limit(_MOST_AT_ONCE)
            try:
                cells = next(reader, None)
            except csv.Error as error:
                raise HeadsmithError(f"{place} is not CSV ({error}). {advice}") from error
            finally:
                csv.field_size_limit(limit)
            if cells is None:
                return
            header = header or cells
            if cells == header or not any(map(str.strip, cells)):
                continue
            if len(cells) < len(header) or any(map(str.strip, cells[len(header) :])):
                raise HeadsmithError(
                    f"{place} has {len(cells)} cells, and the header {len(header)}. {advice}"
                )
            if twice := [n for n in self.columns if sum(same_name(h, n) for h in header) > 1]:
                raise HeadsmithError(f"{self.name} has two columns {twice[0]!r}. Rename one.")
            yield Entry(line, place, dict(zip(header, cells, strict=False)))


def _let_go(text: Any) -> None:
    """Or the wrappers would close standard input as they are freed."""
    with suppress(ValueError):  # it is closed already
        text.detach().detach()


def records_of(values: Any, name: str) -> Iterator[Entry]:
    """Of Python's own values: a DataFrame's rows, or any iterable's items."""
    if hasattr(values, "columns"):  # iterating would give the columns' names
        values = values.to_dicts() if hasattr(values, "to_dicts") else values.to_dict("records")
    for number, value in enumerate(values, start=1):
        yield Entry(number, f"Item {number} of {name}", value)
