"""The user's text as a stream of documents, from a file, standard input or Python values."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any

from headsmith.errors import HeadsmithError
from headsmith.probes.records import (
    PIECE,
    SUFFIXES,
    Entry,
    File,
    PlainText,
    existing_file,
    is_chat,
    is_ids,
    plain,
    records_of,
    require_messages,
    same_name,
)

_FIELDS = ("text", "messages", "input_ids")
_LONGEST_NAME = 260


@dataclass(frozen=True)
class TextDocument:
    """One of: text, a conversation, or token ids."""

    number: int
    pieces: Iterable[str] = ()  # cut between words
    messages: list[dict[str, Any]] | None = None
    ids: list[int] | None = None
    unpadded: bool = False  # the ids came with a mask


class TextSource:
    """A path, "-", a string, token ids, a tokenizer's batch, or many strings, ids or records."""

    def __init__(self, text: Any, field: str | None = None) -> None:
        self.given, self.field = text, field
        self.file: File | None = None
        columns = [field or "text"]
        if isinstance(text, os.PathLike) or (isinstance(text, str) and _names_a_file(text)):
            words = " To mean these words themselves, put them in a list."
            self.file = File(existing_file(text, words if isinstance(text, str) else ""), columns)
        elif isinstance(text, bytes) or not isinstance(text, Iterable):
            raise HeadsmithError(
                f"text is a {type(text).__name__}. Give a path, strings or token ids."
            )
        self.name = self.file.name if self.file else "the text"

    def documents(self) -> Iterator[TextDocument]:
        contents = self.file.read() if self.file else self._given_records()
        if isinstance(contents, PlainText):
            self._refuse_field(self.name)
            yield TextDocument(1, _between_words(contents.chunks))
            return
        for record in contents:
            yield from self._documents_in(record)

    def _given_records(self) -> Iterator[Entry]:
        values = plain(self.given)
        records = records_of([values] if isinstance(values, str | Mapping) else values, "text")
        opening = list(islice(records, 2))
        items = [record.value for record in opening]
        if is_ids(items) or (is_chat(items) and not self.field):
            return records_of([[record.value for record in chain(opening, records)]], "text")
        if len(items) > 1 and all(isinstance(x, str) and os.path.isfile(x) for x in items):
            raise HeadsmithError(
                f"text is a list of files, such as {items[0]}. Give their contents, or one file."
            )
        return chain(opening, records)

    def _refuse_field(self, place: str) -> None:
        if self.field:
            raise HeadsmithError(f"{place} has no field or column {self.field!r}. Drop --field.")

    def _documents_in(self, record: Entry, outermost: bool = True) -> Iterator[TextDocument]:
        """A record is one document, or else an array or a batch of them."""
        value, mask = plain(record.value), None
        if from_field := isinstance(value, Mapping):
            value, mask = plain(self._field_of(record)), plain(value.get("attention_mask"))
        if not isinstance(value, str | bytes | Mapping) and isinstance(value, Iterable):
            value = list(map(plain, value))
        records = self.field and not from_field and isinstance(value, list) and is_chat(value)
        if not records and (document := _document(record, value, mask)):
            if not from_field:
                self._refuse_field(record.place)
            yield document
        elif isinstance(value, list) and outermost:
            masks = chain(mask if isinstance(mask, list) else (), repeat(None))
            for number, (item, its_mask) in enumerate(zip(value, masks, strict=False), start=1):
                if from_field:
                    item = {self.field or "text": item, "attention_mask": its_mask}
                inner = Entry(number, f"Item {number} of {self.name}", item)
                yield from self._documents_in(inner, outermost=False)
        else:
            found = "nothing" if value is None else f"a value of type {type(value).__name__}"
            raise HeadsmithError(
                f"{record.place} holds {found} where its text should be. Give strings, chat "
                "messages or token ids."
            )

    def _field_of(self, record: Entry) -> Any:
        fields = record.value
        for wanted in [self.field] if self.field else _FIELDS:
            for name in (name for name in (wanted, *fields) if name in fields):
                if same_name(name, wanted):
                    return fields[name]
        names = ", ".join(f'"{name}"' for name in islice(fields, 12)) or "none"
        raise HeadsmithError(
            f'{record.place} has no "{self.field or "text"}" field. Its fields are: {names}. '
            "Name the one that holds the text with --field."
        )


def _names_a_file(text: str) -> bool:
    """Whether a string is meant as a path, be there such a file or not."""
    if len(text) > _LONGEST_NAME and not os.path.exists(text):
        return False
    path = os.path.expanduser(text)
    one_word = re.fullmatch(r"\S*([/\\]\S*|\.[A-Za-z0-9]{1,8})", text)
    in_a_folder = os.path.dirname(path).strip("/") and os.path.isdir(os.path.dirname(path))
    named_like_one = "\n" not in text and (text.lower().endswith(SUFFIXES) or in_a_folder)
    return text == "-" or os.path.exists(path) or bool(one_word or named_like_one)


def _document(record: Entry, value: Any, mask: Any) -> TextDocument | None:
    if isinstance(value, str):
        return TextDocument(record.number, _pieces(value))
    if isinstance(value, list) and is_chat(value):
        return TextDocument(record.number, messages=require_messages(value, record.place))
    if not isinstance(value, list) or (value and not is_ids(value)):
        return None
    if mask is None:
        return TextDocument(record.number, ids=value)
    if not isinstance(mask, list) or len(mask) != len(value):
        raise HeadsmithError(
            f"The attention_mask of {record.place} does not fit its ids. Give one entry for each."
        )
    kept = [token for token, real in zip(value, mask, strict=True) if real]
    return TextDocument(record.number, ids=kept, unpadded=True)


def _pieces(text: str) -> Iterator[str]:
    """Read as a file with the same content would be."""
    stream = io.StringIO(text.removeprefix("\ufeff"), newline=None)
    return _between_words(iter(lambda: stream.read(PIECE), ""))


def _between_words(chunks: Iterable[str]) -> Iterator[str]:
    """Cut before the last space of each chunk, and drop the space that ends the document."""
    held = ""
    for chunk in chunks:
        held += chunk
        words = held.rstrip().rsplit(maxsplit=1)
        # A script with no spaces has to be cut somewhere.
        ready = words[0] if len(words) == 2 or (words and len(held) > 4 * PIECE) else ""
        cut = held.index(ready) + len(ready)
        if ready:
            yield held[:cut]
            held = held[cut:]
    if last := held.rstrip():
        yield last
