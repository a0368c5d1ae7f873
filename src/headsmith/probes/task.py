"""What a model is asked to do. Probes, text and prompts are each a way to make one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

import numpy as np

Role = Literal["previous_token", "duplicate_token", "induction"]
ROLES: tuple[Role, ...] = ("previous_token", "duplicate_token", "induction")
KINDS_OF_KEY = (*ROLES, "resting")  # resting: the start token, where nothing matches
Item = TypeVar("Item")


class Answers(NamedTuple):
    """One entry for each token that is scored."""

    sequence: np.ndarray
    position: np.ndarray  # from which it is predicted
    token: np.ndarray
    item: np.ndarray  # the probe, window or prompt whose loss it adds to
    weight: np.ndarray  # in that loss; below zero for a wrong answer


class Expected(NamedTuple):
    """Where each kind of head should attend, and the measures that are taken of that."""

    keys: np.ndarray  # (sequence, query, key, place in KINDS_OF_KEY) × pair, in order of query
    queries: np.ndarray  # sequence × position × measure: whether a query counts
    kinds: Sequence[int]  # each measure's kind of key


@dataclass(frozen=True)
class Task:
    """A batch of sequences. Padding comes last, so causal attention never sees it."""

    tokens: np.ndarray  # sequence × position
    averaged: np.ndarray  # sequence × position: whether it counts toward a head's mean
    answers: Answers
    expected: Expected | None = None
    # As `tokens`: what a removed head reads instead. A row of -1 has none, and takes the mean.
    counterfactual: np.ndarray | None = None

    @property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        return self.answers.sequence, self.answers.position

    def key_of(self, role: str) -> np.ndarray:
        """sequence × position: an expected key of each query, or the start token if it has none."""
        assert self.expected is not None
        pairs, keys = self.expected.keys, np.zeros_like(self.tokens)
        sequence, query, key, _ = pairs[:, pairs[3] == KINDS_OF_KEY.index(role)]
        keys[sequence, query] = key
        return keys


def next_tokens(tokens: np.ndarray, scored: np.ndarray) -> Answers:
    """Each sequence's mean loss on the token after each position where `scored` holds."""
    sequence, position = np.nonzero(scored)
    weight = 1 / scored.sum(1)[sequence]
    return Answers(sequence, position, tokens[sequence, position + 1], sequence, weight)


def in_order_of_query(*kinds: Sequence[np.ndarray]) -> np.ndarray:
    """`Expected.keys`, from the (sequence, query, key) of each kind of key in turn."""
    keys = np.hstack([[*pairs, np.full_like(pairs[0], n)] for n, pairs in enumerate(kinds)])
    return keys[:, keys[1].argsort(kind="stable")]


def padded(rows: Sequence[Sequence[int] | np.ndarray], least: int = 0) -> np.ndarray:
    """With -1 after each row's end."""
    tokens = np.full((len(rows), max(least, *map(len, rows))), -1)
    for place, row in zip(tokens, rows, strict=True):
        place[: len(row)] = row
    return tokens


def batches(
    items: Iterable[Item], shape: Callable[[Item], tuple[int, int]], room: Callable[[int], int]
) -> Iterator[list[Item]]:
    """Neighbours together, in as many rows as `room` allows at the length of the longest.

    An item's `shape` is its number of rows, and their length.
    """
    batch: list[Item] = []
    rows = longest = 0
    for item in items:
        more, length = shape(item)
        rows, longest = rows + more, max(longest, length)
        if batch and rows > room(longest):
            yield batch
            batch, rows, longest = [], more, length
        batch.append(item)
    if batch:
        yield batch
