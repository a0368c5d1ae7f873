"""A hand-built circuit as data: named blocks, and heads that read and write them."""

import json
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from headsmith.errors import HeadsmithError, first_line
from headsmith.files import PathLike, write_text
from headsmith.handmade.words import split_vocabulary, split_words

WHAT, WHERE = "what_i_am", "where_i_am"
STREAM = "stream"  # all blocks side by side, for a head given as four plain matrices
PARTS = {"query": "W_Q", "key": "W_K", "value": "W_V", "output": "W_O"}
STOCK = ("induction", "two-token", "translate", "suppress", "duplicate", "skip-trigram")
LARGEST_GAIN = 1e6
_MOST = {"layers": 6, "heads": 16, "blocks": 16, "terms": 8}
_FURTHEST = 2048
_MOST_BYTES = 1_000_000
_HERE = Path(__file__).parent


@cache
def sentences() -> dict[str, str]:
    return tomllib.loads((_HERE / "sentences.toml").read_text("utf-8"))


@dataclass(frozen=True, eq=False)
class Term:
    """`gain` times an identity on one block, unless it has one of the other four."""

    block: str
    gain: float = 1.0
    back: int = 0
    map: Mapping[str, str] | None = None
    matrix: np.ndarray | None = None
    total: bool = False  # adds the block up into one number


@dataclass(frozen=True)
class ToyHead:
    """The n-th query term meets the n-th key term; the n-th value goes to the n-th output."""

    name: str
    query: Sequence[Term]
    key: Sequence[Term]
    value: Sequence[Term]
    output: Sequence[Term]

    def terms(self) -> Iterator[tuple[str, str, Term]]:
        """Each with its part, and its place in words."""
        for part in PARTS:
            for number, term in enumerate(getattr(self, part), start=1):
                yield part, _place(self.name, part, number), term


def _place(head: str, part: str, number: int) -> str:
    return f"Head “{head}”, {part} term {number}"


class Toy:
    """`layers` holds a list of heads for each layer, written as in a toy file.

    In place of its terms, a head may have W_Q, W_K, W_V and W_O over the whole stream: what_i_am,
    then `blocks` in order, then where_i_am.
    """

    def __init__(
        self,
        layers: Any = (),
        blocks: Any = None,
        vocab: Any = None,
        about: Any = "",
        example: Any = "",
        answer: Any = "",
    ) -> None:
        notes = {"about": about, "example": example, "answer": answer}
        for name, text in notes.items():
            _require(isinstance(text, str), f"{name} is {text!r}. Put it in quotes.")
        self.about, self.example, self.answer = map(str, notes.values())
        listed = isinstance(vocab, list | tuple) and all(isinstance(word, str) for word in vocab)
        _require(listed or isinstance(vocab, str | None), "vocab must be a list of quoted words.")
        self.vocab = None if vocab is None else split_vocabulary(vocab)
        self.blocks = {
            WHAT: "token",
            **_blocks({} if blocks is None else blocks),
            WHERE: "position",
        }
        self.layers: list[list[ToyHead]] = []
        written = {WHAT, WHERE, STREAM}
        for depth, layer in enumerate(_listed(layers, "The toy", "layers"), start=1):
            if isinstance(layer, Mapping):
                layer = _table(layer, f"Layer {depth}", ["heads"]).get("heads")
            given = enumerate(_listed(layer, f"Layer {depth}", "heads"))
            heads = [self._head(head, f"{depth - 1}.{number}") for number, head in given]
            terms = [found for head in heads for found in head.terms()]
            for part, place, term in terms:
                unwritten = sentences()["unwritten"].format(place=place, block=term.block)
                _require(part == "output" or term.block in written, unwritten)
            written |= {term.block for part, _, term in terms if part == "output"}
            written |= self.blocks.keys() if any(t.block == STREAM for *_, t in terms) else set()
            self.layers.append(heads)

    def _head(self, given: Any, unnamed: str) -> ToyHead:
        name = str(given.get("name", unnamed)) if isinstance(given, Mapping) else unnamed
        place, parts = f"Head “{name}”", {}
        given = _table(given, place, ["name", *PARTS, *PARTS.values()])
        for part, whole in PARTS.items():
            _require(
                (part in given) != (whole in given), f"{place} needs one of {part} and {whole}."
            )
            verb = "write" if part == "output" else "read"
            terms = given.get(part, {verb: STREAM, "matrix": given.get(whole)})
            terms = _listed(
                [terms] if isinstance(terms, Mapping) else terms, f"{place}'s {part}", "terms"
            )
            parts[part] = [
                self._term(t, verb, _place(name, part, n)) for n, t in enumerate(terms, 1)
            ]
        for first, second in (("query", "key"), ("value", "output")):
            _require(
                len(parts[first]) == len(parts[second]),
                f"{place} has {len(parts[first])} {first} and {len(parts[second])} {second} terms. "
                "They meet in pairs, so give as many of each.",
            )
        return ToyHead(name, **parts)

    def _term(self, given: Any, verb: str, place: str) -> Term:
        given = _table(given, place, [verb, "gain", "back", "map", "matrix", "total"])
        block, gain, back = given.get(verb), given.get("gain", 1), given.get("back", 0)
        _require(
            isinstance(block, str)
            and (block in self.blocks or (block == STREAM and "matrix" in given)),
            f"{place} has {verb} = {block!r}, which is no block. Name one of "
            f"{', '.join(self.blocks)}, or add it to blocks.",
        )
        shapes = [name for name in ("back", "map", "matrix", "total") if name in given]
        _require(len(shapes) < 2, f"{place} has {' and '.join(shapes)}. Keep one of them.")
        for name, kind in (("back", "position"), ("map", "token")):
            fits = name not in given or self.blocks.get(block) == kind
            _require(fits, f"{place} has {name}, which needs a {kind} block. Drop it, or use one.")
        _require(
            _is(gain, Real) and abs(gain) <= LARGEST_GAIN,
            f"{place} has gain = {gain!r}. Give a number from -1e6 to 1e6.",
        )
        _require(
            _is(back, Integral) and abs(back) <= _FURTHEST,
            f"{place} has back = {back!r}. Give a whole number, up to {_FURTHEST:,}.",
        )
        total = given.get("total", False)
        _require(isinstance(total, bool), f"{place} has total = {total!r}. Give true or false.")
        return Term(
            block,
            float(gain),
            int(back),
            _map(given["map"], place) if "map" in given else None,
            _matrix(given["matrix"], place) if "matrix" in given else None,
            total,
        )

    @classmethod
    def read(cls, source: PathLike) -> "Toy":
        """One of the toys that ship, by name, or a TOML file."""
        text = toy_text(source)
        try:
            data = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise HeadsmithError(
                f"{source} is not TOML: {first_line(error)}. `headsmith toy induction` prints a "
                "file to start from."
            ) from error
        return cls(
            **_table(data, str(source), ["layers", "blocks", "vocab", "about", "example", "answer"])
        )

    def terms(self) -> Iterator[tuple[str, str, Term]]:
        return (found for heads in self.layers for head in heads for found in head.terms())

    def vocabulary(self, words: Iterable[str] = ()) -> list[str]:
        """Its own words in their order, and then any others of `words` or of its maps."""
        if self.vocab:
            return [*self.vocab, *sorted(set(words) - set(self.vocab))]
        maps = (term.map or {} for *_, term in self.terms())
        return sorted(
            {*words, *(word for found in maps for pair in found.items() for word in pair)}
        )

    def to_dict(self) -> dict[str, Any]:
        """As in a toy file. `Toy(**that)` is the same toy."""

        def written(term: Term, verb: str) -> dict[str, Any]:
            matrix = None if term.matrix is None else term.matrix.tolist()
            shape = {
                "back": term.back or None,
                "map": term.map,
                "matrix": matrix,
                "total": term.total or None,
            }
            return {verb: term.block, "gain": term.gain} | {
                k: v for k, v in shape.items() if v is not None
            }

        layers = [
            [
                {"name": head.name}
                | {
                    p: [written(t, "write" if p == "output" else "read") for t in getattr(head, p)]
                    for p in PARTS
                }
                for head in heads
            ]
            for heads in self.layers
        ]
        notes = {name: getattr(self, name) for name in ("about", "example", "answer", "vocab")}
        return {name: value for name, value in notes.items() if value} | {
            "blocks": {
                name: kind for name, kind in self.blocks.items() if name not in (WHAT, WHERE)
            },
            "layers": [{"heads": heads} for heads in layers],
        }

    def save(self, path: PathLike, force: bool = False) -> Path:
        """Write a file for `--toy`."""
        import tomli_w

        return write_text(path, tomli_w.dumps(self.to_dict()), force)

    def __repr__(self) -> str:
        names = "; ".join(", ".join(repr(head.name) for head in heads) for heads in self.layers)
        return f"<Toy: {names}>"


def is_stock(source: object) -> bool:
    return isinstance(source, str) and source in STOCK


def toy_text(source: Any) -> str:
    _require(
        isinstance(source, str | os.PathLike),
        f"toy is a {type(source).__name__}. Give a name, a file or a headsmith.Toy.",
    )
    path = _HERE / "toys" / f"{source}.toml" if is_stock(source) else Path(source).expanduser()
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        _require(
            len(data) <= _MOST_BYTES, f"{source} is over 1 MB, which is a toy's limit. Shorten it."
        )
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except OSError as error:
        raise HeadsmithError(
            f"Cannot read the toy {source}: {error.strerror}. Name a file, or one of: "
            f"{', '.join(STOCK)}."
        ) from error
    except UnicodeError as error:
        raise HeadsmithError(f"{source} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise HeadsmithError(message)


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _table(given: Any, place: str, names: Collection[str]) -> Mapping[str, Any]:
    _require(isinstance(given, Mapping), f"{place} must be a table with {', '.join(names)}.")
    for name in (name for name in given if name not in names):
        near = get_close_matches(str(name), names, 1) or names
        raise HeadsmithError(
            f"{place} has “{name}”, which means nothing there. Use {', '.join(near)}."
        )
    return given


def _listed(given: Any, place: str, what: str) -> Sequence[Any]:
    _require(
        isinstance(given, list | tuple) and 1 <= len(given) <= _MOST[what],
        f"{place} needs a list of 1 to {_MOST[what]} {what}.",
    )
    return given


def _blocks(given: Any) -> Mapping[str, str]:
    _require(
        isinstance(given, Mapping) and len(given) <= _MOST["blocks"],
        f'blocks must be a table of up to {_MOST["blocks"]}, such as {{ before_me = "token" }}.',
    )
    for name, kind in given.items():
        _require(
            bool(re.fullmatch(r"[^\W\d_]\w{0,39}", str(name)))
            and name not in (WHAT, WHERE, STREAM),
            f"A block cannot be called “{name}”. Use a letter and then letters, digits or _; and "
            f"not {WHAT}, {WHERE} or {STREAM}, which are always there.",
        )
        _require(
            kind in ("token", "position"),
            f'Block {name} is {kind!r}. Make it "token" or "position".',
        )
    return given


def _map(given: Any, place: str) -> dict[str, str]:
    _require(
        isinstance(given, Mapping) and all(isinstance(word, str) for word in given.values()),
        f'{place} has a map that is not from words to words. Write it as {{ chat = "cat" }}.',
    )
    return dict(zip(split_words(list(given)), split_words(list(given.values())), strict=True))


def _matrix(given: Any, place: str) -> np.ndarray:
    try:
        matrix = np.array(given, dtype=float)
    except (TypeError, ValueError, OverflowError):
        matrix = np.empty(0)
    _require(
        matrix.ndim == 2
        and 0 < matrix.size <= _MOST_BYTES
        and bool((abs(matrix) <= LARGEST_GAIN).all()),
        f"{place} has a matrix that is not rows of equal length. Give up to a million numbers from "
        "-1e6 to 1e6, as [[1, 0], [0, 1]].",
    )
    return matrix
