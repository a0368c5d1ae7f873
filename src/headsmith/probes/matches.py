"""Where each token of any sequence came before, and generated sequences rich in such matches."""

from dataclasses import dataclass

import numpy as np

_SNIPPETS = (1, 2, 4, 8, 16, 32)
_LEAST_TOKENS = 2048


@dataclass(frozen=True)
class Matches:
    earlier: np.ndarray  # query × key: the key holds the query's token
    prefix: np.ndarray  # by query: how many tokens, ending at it, match at best; 0 for none
    distance: np.ndarray  # by query: from the nearest earlier occurrence; 0 for none
    predicted: np.ndarray  # by query: some earlier occurrence was followed by the right token


def matches_in(tokens: np.ndarray, blank: tuple[int, ...]) -> Matches:
    """Tokens in `blank`, such as the start token, match nothing."""
    positions = np.arange(len(tokens))
    earlier = np.tril(tokens[:, None] == tokens, -1) & ~np.isin(tokens, blank)
    prefix, runs = np.zeros_like(positions), np.zeros_like(positions)
    for query in positions[1:]:
        runs = (np.r_[0, runs[:-1]] + 1) * earlier[query]
        prefix[query] = runs.max()
    distance = np.where(prefix > 0, positions - (earlier * positions).max(1), 0)
    following = np.append(tokens[1:], -1)
    return Matches(earlier, prefix, distance, (earlier & (following[:, None] == following)).any(1))


def snippet_probes(start: int, pool: np.ndarray, length: int, seed: int) -> list[np.ndarray]:
    """Distinct tokens among which snippets of many lengths come once more, at many distances."""
    random = np.random.default_rng([seed, length])
    sequences: list[np.ndarray] = []
    while sum(map(len, sequences)) < _LEAST_TOKENS:
        fresh, tokens, unused = random.permutation(pool).tolist(), [start], [False]
        while fresh and len(tokens) < length:
            size = int(random.choice(_SNIPPETS))
            new, fresh = fresh[: size + 1], fresh[size + 1 :]
            tokens, unused = tokens + new, unused + [True] * len(new)
            back = int(len(tokens) ** random.random())  # as often near as far
            free = np.flatnonzero(unused)
            first = last = int(free[np.abs(free - (len(tokens) - back)).argmin()])
            while last < min(first + size, len(unused)) and unused[last]:
                unused[last], last = False, last + 1
            tokens, unused = tokens + tokens[first:last], unused + [False] * (last - first)
        sequences.append(np.array(tokens[:length]))
    return sequences
