"""The user's text as a stream of documents, from a file, standard input or Python values."""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any, TextIO

from headsmith.errors import HeadsmithError

_PIECE = 16384  # characters at a time
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_LOOKS_LIKE_JSON_LINES = re.compile(r'\s*\{\s*(".*)?"text"\s*:')


@dataclass(frozen=True)
class Document:
    number: int
    pieces: Iterable[str] = ()  # cut between words
    ids: Any = None


class TextSource:
    """A path, "-", a string, token ids, or many strings or lists of ids."""

    def __init__(self, text: Any) -> None:
        self.given, self.path = text, None
        self.name = "the text"
        if isinstance(text, str | os.PathLike):
            if os.fspath(text) == "-":
                self.name = "standard input"
            elif not isinstance(text, str) or os.path.isfile(text):
                self.path = Path(text).expanduser()
                self.name = self.path.name
                if not self.path.exists() or self.path.is_dir():
                    raise HeadsmithError(
                        f"There is no file {text}. Give a text or JSON Lines file."
                    )
        elif isinstance(text, bytes | dict) or not isinstance(text, Iterable):
            raise HeadsmithError(
                f"text is a {type(text).__name__}. Give a path, strings or token ids."
            )

    def documents(self) -> Iterator[Document]:
        if self.path:
            with self.path.open(encoding="utf-8-sig") as file:
                yield from self._from_file(file, self.path.suffix.lower() in _JSON_SUFFIXES)
        elif self.name == "standard input":
            stream = io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig")
            try:
                yield from self._from_file(stream, False)
            finally:
                stream.detach()
        else:
            yield from _from_values(self.given)

    def _from_file(self, file: TextIO, json_lines: bool) -> Iterator[Document]:
        chunks = self._decoded(file)
        first = next(chunks, "")
        chunks = chain([first], chunks)
        if json_lines or _LOOKS_LIKE_JSON_LINES.match(first):
            yield from self._from_lines(chunks)
        else:
            yield Document(1, _between_words(chunks))

    def _decoded(self, file: TextIO) -> Iterator[str]:
        wrong = (
            f"{self.name} is not UTF-8 text: it has another encoding, or is not text. Save it as "
            "UTF-8."
        )
        try:
            while chunk := file.read(_PIECE):
                if "\0" in chunk:  # UTF-16 with no mark decodes, as letters between NULs
                    raise HeadsmithError(wrong)
                yield chunk
        except UnicodeDecodeError as error:
            raise HeadsmithError(wrong) from error

    def _from_lines(self, chunks: Iterable[str]) -> Iterator[Document]:
        for number, line in enumerate(_lines(chunks), start=1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise HeadsmithError(
                    f"Line {number} of {self.name} is not JSON ({error.msg}, column "
                    f"{error.colno}). "
                    'Each line must be one object, such as {"text": "…"}.'
                ) from error
            if not isinstance(record, dict) or not isinstance(record.get("text"), str):
                raise HeadsmithError(
                    f'Line {number} of {self.name} has no "text" string. Add one, or drop the line.'
                )
            yield _from_string(number, record["text"])


def _lines(chunks: Iterable[str]) -> Iterator[str]:
    begun: list[str] = []
    for chunk in chunks:
        *ended, rest = chunk.split("\n")
        for end in ended:
            yield "".join([*begun, end])
            begun = []
        begun.append(rest)
    yield "".join(begun)


def _between_words(chunks: Iterable[str]) -> Iterator[str]:
    """Cut before the last space of each chunk, and drop the space that ends the document."""
    held = ""
    for chunk in chunks:
        held += chunk
        words = held.rstrip().rsplit(maxsplit=1)
        # A script with no spaces has to be cut somewhere.
        ready = words[0] if len(words) == 2 or (words and len(held) > 4 * _PIECE) else ""
        cut = held.index(ready) + len(ready)
        if ready:
            yield held[:cut]
            held = held[cut:]
    if last := held.rstrip():
        yield last


def _from_string(number: int, text: str) -> Document:
    """Read as a file with the same content would be."""
    if re.search("[\ud800-\udfff]", text):
        raise HeadsmithError(
            f"Document {number} holds half of a surrogate pair, which is not text. Remove it."
        )
    stream = io.StringIO(text.removeprefix("\ufeff"), newline=None)
    return Document(number, _between_words(iter(lambda: stream.read(_PIECE), "")))


def _from_values(values: Any) -> Iterator[Document]:
    values = values.tolist() if hasattr(values, "tolist") else values
    items = iter([values] if isinstance(values, str) else values)
    for number, item in enumerate(items, start=1):
        if isinstance(item, str):
            yield _from_string(number, item)
        elif isinstance(item, Integral) and number == 1:
            yield Document(1, ids=[item, *items])
        elif isinstance(item, Iterable) and not isinstance(item, dict | bytes):
            yield Document(number, ids=item)
        else:
            raise HeadsmithError(
                f"Item {number} of text is a {type(item).__name__}. Give strings or token ids."
            )
