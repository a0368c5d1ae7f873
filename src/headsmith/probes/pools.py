"""The tokens that probes are drawn from: a kind of token, or those of a text."""

import os
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from headsmith.errors import HeadsmithError
from headsmith.probes.documents import TextSource
from headsmith.probes.windows import Encoder, ids_of

COMMON = "common"
KINDS = {
    COMMON: "common words",
    "rare": "rare words",
    "capitalised": "capitalised words",
    "numbers": "numbers",
    "punctuation": "punctuation",
    "non-ascii": "non-ASCII tokens",
    "any": "arbitrary tokens",
}
SIZE = 512
_FEWEST = 8  # tokens, for a tokenizer to have a kind at all
_MOST_DECODED = 4096
WORD_STARTS = ("Ġ", "▁")  # a leading space, in byte-level and in SentencePiece vocabularies


class Tokens(Encoder, Protocol):
    start: int
    reserved: set[int]

    @property
    def pieces(self) -> Mapping[int, str]: ...

    def common(self, needed: int) -> np.ndarray: ...

    def decode(self, ids: Sequence[int]) -> str: ...


@dataclass(frozen=True)
class Pool:
    name: str
    ids: np.ndarray  # that probes are drawn from
    ranked: np.ndarray  # all of the kind, in an order in which the first few stand for it

    @property
    def compared(self) -> np.ndarray:
        """The rows of the match and the copy."""
        return self.ranked[:SIZE]


def _shuffled(ids: Iterable[int]) -> np.ndarray:
    """The same for every seed."""
    return np.random.default_rng(0).permutation(np.array(sorted(ids), dtype=np.int64))


def is_kind(tokens: Any) -> bool:
    return isinstance(tokens, str) and tokens in KINDS


def require_kind_or_text(tokens: Any) -> None:
    named = isinstance(tokens, str | os.PathLike) and not is_kind(tokens)
    if named and not os.path.isfile(os.path.expanduser(tokens)):
        raise HeadsmithError(
            f"--tokens is {os.fspath(tokens)!r}, which is neither a file nor a kind. Name a text "
            f"file, or one of: {', '.join(KINDS)}."
        )


def pool_of(tokens: Any, vocabulary: Tokens, needed: int) -> Pool:
    """With at least `needed` tokens to draw from, if there are that many."""
    if not is_kind(tokens):
        source, seen = TextSource(tokens), set[int]()
        for document in source.documents():
            seen.update(*ids_of(document, vocabulary))
        ids = _shuffled(seen - vocabulary.reserved)
        return Pool(source.name, ids, ids)
    if tokens == COMMON:
        return Pool(COMMON, vocabulary.common(needed), vocabulary.common(SIZE))
    found = _of_kind(tokens, vocabulary)  # the commonest first, as a rule
    ids = _shuffled(found) if tokens in ("rare", "any") else np.array(found, dtype=np.int64)
    return Pool(tokens, ids[: max(needed, SIZE)], ids)


def other_pools(pool: Pool, vocabulary: Tokens, needed: int) -> Iterator[Pool]:
    """Each kind that the tokenizer has, unless its tokens are just those of another."""
    seen = [set(pool.compared.tolist())]
    for other in (pool_of(kind, vocabulary, needed) for kind in KINDS if kind != pool.name):
        if len(other.ids) >= _FEWEST and (ids := set(other.compared.tolist())) not in seen:
            seen.append(ids)
            yield other


def _of_kind(kind: str, vocabulary: Tokens) -> list[int]:
    pieces = vocabulary.pieces
    if kind == "any":
        return list(pieces)
    space = f"[{''.join(WORD_STARTS)}]"
    word = space if any(text[:1] in WORD_STARTS for text in pieces.values()) else ""
    pattern = {
        "rare": f"{word}[a-z]{{3,}}",
        "capitalised": f"{word}[A-Z][a-z]{{2,}}",
        "numbers": f"{space}?[0-9]+",
        "punctuation": f"{space}?[{re.escape(string.punctuation)}]+",
        "non-ascii": f"{space}?+.*[^ -~].*",
    }[kind]
    fits = re.compile(pattern).fullmatch
    ids = [token for token, text in pieces.items() if fits(text)]
    if kind == "rare":
        return sorted(set(ids[len(ids) // 2 :]) - set(vocabulary.common(SIZE).tolist()))
    if kind == "non-ascii":  # a byte-level piece may stand for white space, or part of a character
        texts = {i: vocabulary.decode([i]) for i in ids[:_MOST_DECODED]}
        return [i for i, t in texts.items() if not t.isascii() and t.isprintable() and "�" not in t]
    return ids
