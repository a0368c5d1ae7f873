"""Generated training sequences, as indices into the vocabulary's words."""

from collections.abc import Callable

import numpy as np

Generator = np.random.Generator
Maker = Callable[[Generator, int, int], list[int]]  # (random, words, length) → a sequence
_FILLER = 0.3  # how often a chunk follows a word that no chunk uses


def _from_chunks(random: Generator, words: int, length: int, sizes: np.ndarray) -> list[int]:
    """The sequence's own chunks in random order, so only the current word says what comes next."""
    *chunks, spare = np.split(random.permutation(words), sizes.cumsum())
    picks, fillers = random.integers(len(chunks), size=length), random.choice(spare, length)
    sequence: list[int] = []
    for pick, filler, filled in zip(picks, fillers, random.random(length) < _FILLER, strict=True):
        sequence += [filler] * int(filled) + chunks[pick].tolist()
        if len(sequence) >= length:
            break
    return sequence[:length]


def pairs(random: Generator, words: int, length: int) -> list[int]:
    return _from_chunks(random, words, length, np.full(random.integers(2, 9), 2))


def phrases(random: Generator, words: int, length: int) -> list[int]:
    return _from_chunks(random, words, length, random.integers(2, 6, random.integers(2, 6)))


def cycle(random: Generator, words: int, length: int) -> list[int]:
    order, lead, period = random.permutation(words), random.integers(5), random.integers(4, 21)
    return [*order[period : period + lead], *np.resize(order[:period], length)][:length]


def segment(random: Generator, words: int, length: int) -> list[int]:
    """One long stretch comes twice, so any recent word finds the place as well as the current."""
    size = random.integers(length // 4, length // 2 + 1)
    first = random.integers(length - 2 * size + 1)
    second = random.integers(first + size, length - size + 1)
    sequence = random.integers(words, size=length)
    sequence[second : second + size] = sequence[first : first + size]
    return sequence.tolist()


# The share of each kind of sequence. One mixture serves for the whole run.
RECIPES: dict[str, dict[Maker, float]] = {
    "textbook": {pairs: 0.5, phrases: 0.3, cycle: 0.2},
    "other": {segment: 1.0},
}


def batch(recipe: str, random: Generator, count: int, words: int, length: int) -> np.ndarray:
    makers = list(RECIPES[recipe])
    picks = random.choice(len(makers), count, p=list(RECIPES[recipe].values()))
    return np.array([makers[pick](random, words, length) for pick in picks])
