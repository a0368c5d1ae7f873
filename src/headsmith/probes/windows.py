"""Documents cut into windows of token ids, kept on disk so that memory does not grow with them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import xxhash

from headsmith.errors import HeadsmithError, require_range
from headsmith.probes.documents import TextDocument, TextSource
from headsmith.probes.matches import matches_in
from headsmith.probes.task import (
    ROLES,
    Expected,
    Task,
    batches,
    in_order_of_query,
    next_tokens,
    padded,
)
from headsmith.progress import announce
from headsmith.results.text import TextCounts

WINDOW, LONGEST_WINDOW = 512, 4096
BUCKETS = 2 ** np.arange(13)
_HEADER = 3  # document, first token, length


class Encoder(Protocol):
    lead: list[int]
    padding: set[int]
    unknown: int | None

    def body(self, text: Any) -> list[int]: ...

    def chat(self, messages: list[dict[str, Any]], reply: bool = False) -> str: ...


@dataclass(frozen=True)
class Window:
    document: int
    offset: int  # added to a position, it gives the token's place in the document, from 1
    tokens: np.ndarray  # any start token, then the document's


def window_size(asked: int | None, context: int | None) -> int:
    if asked is not None:
        require_range("window", asked, 4, min(LONGEST_WINDOW, context or LONGEST_WINDOW))
    return asked or min(WINDOW, context or WINDOW)


class Corpus:
    """Reads the whole text at once, so that a fault on its last line costs no model time."""

    def __init__(self, source: TextSource, vocabulary: Encoder, size: int) -> None:
        self.name, self.size, self.counts = source.name, size, TextCounts()
        self.field, lead = source.field, vocabulary.lead
        unknown = [i for i in [vocabulary.unknown] if i is not None and i not in lead]
        self.blank = (*lead, *unknown)
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        digest, counts, repeats = xxhash.xxh3_128(), self.counts, False
        try:
            for document in source.documents():
                before = counts.windows
                for window in _windows(document, vocabulary, size):
                    ids = window.tokens
                    self._spool.write(
                        np.r_[window.document, window.offset, len(ids), ids]
                        .astype(np.int64)
                        .tobytes()
                    )
                    digest.update(ids.astype("<i8").tobytes())
                    known = ids[~np.isin(ids, self.blank)]
                    repeats = repeats or len(np.unique(known)) < len(known)
                    counts.windows += 1
                    counts.tokens += len(ids) - len(lead)
                    counts.unknown_tokens += int(np.isin(ids, unknown).sum())
                    counts.longest_window = max(counts.longest_window, len(ids))
                    announce("Reading the text", counts.windows)
                counts.documents += 1
                counts.skipped += counts.windows == before
                counts.cuts += max(0, counts.windows - before - 1)
            if not repeats:
                raise HeadsmithError(self._no_repeat(source))
        except BaseException:
            self.close()
            raise
        self.fingerprint = digest.hexdigest()

    def _no_repeat(self, source: TextSource) -> str:
        counts = self.counts
        if not counts.tokens:
            return (
                f"There is nothing in {self.name}: it is empty. Give a text in which some words "
                "come twice."
            )
        strange = counts.unknown_tokens
        unknown = f", {strange} of them unknown to the tokenizer" if strange else ""
        given = source.given
        one_word = isinstance(given, str) and not source.file and len(given.split()) == 1
        return (
            f"No token repeats within a document of {self.name} ({counts.tokens} "
            f"tokens{unknown}), so induction has nothing to match. Give a longer text, or one in "
            "which some words come twice."
            + (" If you meant a file, there is none of that name." if one_word else "")
        )

    def close(self) -> None:
        self._spool.close()

    def __iter__(self) -> Iterator[Window]:
        self._spool.seek(0)
        while header := self._spool.read(8 * _HEADER):
            document, offset, length = np.frombuffer(header, np.int64).tolist()
            yield Window(
                document, offset, np.frombuffer(self._spool.read(8 * length), np.int64).copy()
            )


def ids_of(document: TextDocument, vocabulary: Encoder) -> Iterator[list[int]]:
    if document.ids is not None:
        ids = vocabulary.body(document.ids)
        real = [n for n, i in enumerate(ids) if document.unpadded or i not in vocabulary.padding]
        yield ids[real[0] : real[-1] + 1] if real else []
    if document.messages is not None:
        yield vocabulary.body(vocabulary.chat(document.messages))
    before = ""
    for piece in document.pieces:
        # Encoded after a stand-in word, so that no tokenizer takes the piece for a new text.
        before = before if piece[0].isspace() else ""
        yield vocabulary.body(before + piece)[len(vocabulary.body(before)) :]
        before = "a"


def _windows(document: TextDocument, vocabulary: Encoder, size: int) -> Iterator[Window]:
    held: list[int] = []
    lead = vocabulary.lead
    offset, step = 1 - len(lead), size - len(lead)
    for ids in ids_of(document, vocabulary):
        held += ids
        whole = len(held) - len(held) % step
        for start in range(0, whole, step):
            yield Window(
                document.number, offset + start, np.array(lead + held[start : start + step])
            )
        held, offset = held[whole:], offset + whole
    if held:
        yield Window(document.number, offset, np.array(lead + held))


def bucketed(values: np.ndarray) -> np.ndarray:
    """… × bucket: whether a value is in 1, 2 to 3, 4 to 7 and so on. Zero is in none."""
    return (values[..., None] >= BUCKETS) & (values[..., None] < 2 * BUCKETS)


class WindowBatch:
    """Windows as a task. Its measures are the three roles, then induction by each bucket."""

    def __init__(self, windows: Sequence[Window], blank: tuple[int, ...]) -> None:
        tokens = padded([window.tokens for window in windows], least=2)
        self.windows, self.real = windows, tokens >= 0
        self.positions = np.arange(tokens.shape[1])
        matches = [matches_in(row, (-1, *blank)) for row in tokens]
        earlier, prefix, distance, predicted = (
            np.stack([getattr(one, name) for one in matches])
            for name in ("earlier", "prefix", "distance", "predicted")
        )
        self.matched, self.predicted = prefix > 0, predicted[:, :-1] & self.real[:, 1:]
        after_first = self.real & (self.positions > 0)
        sequence, query = np.nonzero(after_first)
        duplicates = np.nonzero(earlier)
        keys = in_order_of_query(
            (sequence, query, query - 1), duplicates, (*duplicates[:2], duplicates[2] + 1)
        )
        roles = np.stack([after_first, self.matched, self.matched], -1)
        queries = np.concatenate([roles, bucketed(prefix), bucketed(distance)], -1)
        kinds = [*range(len(ROLES)), *[ROLES.index("induction")] * 2 * len(BUCKETS)]
        answers = next_tokens(tokens, self.real[:, 1:])
        self.task = Task(tokens.clip(min=0), self.real, answers, Expected(keys, queries, kinds))

    def by_position(self, values: np.ndarray) -> np.ndarray:
        """From one for each answer to window × position, for the token after each position."""
        grid = np.zeros(self.predicted.shape)
        grid[self.task.scored] = values
        return grid


def window_batches(
    windows: Iterable[Window], blank: tuple[int, ...], room: Callable[[int], int]
) -> Iterator[WindowBatch]:
    for batch in batches(windows, lambda window: (1, len(window.tokens)), room):
        yield WindowBatch(batch, blank)
