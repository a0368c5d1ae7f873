"""Sequences that end in a short repeat, to ask how many tokens must match.

    <s> distinct tokens… a few of them again

Nothing repeats before the end, so at the repeat's first token the model has had no sign that
copying is under way. Its second token has two that match, and so on.
"""

from dataclasses import dataclass, replace

import numpy as np

from headsmith.probes.repeats import Purpose, Recipe
from headsmith.probes.task import ROLES, Answers, Expected, Task

_LENGTHS = (1, 2, 4, 8)
_MOST_CONTEXT = 40
_FOR_EACH_PROBE = 6  # a sequence has one position for each length, where a probe has dozens


@dataclass(frozen=True)
class Prefixes:
    tokens: np.ndarray  # sequence × position
    source: np.ndarray  # where the repeated tokens first came, in each sequence
    spares: np.ndarray  # sequence × 2: tokens that it does not hold
    lengths: list[int]

    def __getitem__(self, rows: slice) -> "Prefixes":
        return Prefixes(self.tokens[rows], self.source[rows], self.spares[rows], self.lengths)

    def query(self, matched: int) -> int:
        return int(self.tokens.shape[1]) - 1 - self.lengths[-1] + matched

    def keys(self, matched: int) -> np.ndarray:
        return self.source + matched

    def mismatched(self) -> "Prefixes":
        """With other tokens for the repeat's first, in both places: its second matches alone."""
        tokens = self.tokens.copy()
        tokens[np.arange(len(tokens)), self.source], tokens[:, self.query(1)] = self.spares.T
        return replace(self, tokens=tokens)

    def task(self) -> Task:
        """Each length is a measure, and each length in each sequence an item."""
        count, lengths = len(self.tokens), np.array(self.lengths)
        measure, sequence = np.divmod(np.arange(len(lengths) * count), count)
        query, key = self.query(0) + lengths[measure], self.source[sequence] + lengths[measure]
        queries = np.zeros((*self.tokens.shape, len(lengths)), dtype=bool)
        queries[sequence, query, measure] = True
        item, kind = sequence * len(lengths) + measure, ROLES.index("induction")
        return Task(
            tokens=self.tokens,
            averaged=np.ones_like(self.tokens, dtype=bool),
            answers=Answers(sequence, query, self.tokens[sequence, key], item, np.ones(len(item))),
            expected=Expected(
                np.array([sequence, query, key, np.full_like(key, kind)]),
                queries,
                [kind] * len(lengths),
            ),
        )


def draw_prefixes(recipe: Recipe) -> Prefixes | None:
    """No match lies further back than in the recipe's own probes. None if there is no room."""
    context = min(_MOST_CONTEXT, recipe.length + recipe.fillers, len(recipe.pool.ids) - 2)
    lengths = [length for length in _LENGTHS if length <= min(recipe.length, context - 2)]
    if len(lengths) < 2:
        return None
    random = np.random.default_rng([recipe.seed, Purpose.PREFIX])
    count = _FOR_EACH_PROBE * recipe.sequences
    drawn = np.array(
        [random.choice(recipe.pool.ids, context + 2, replace=False) for _ in range(count)]
    )
    tokens = np.pad(drawn[:, 2:], ((0, 0), (1, 0)), constant_values=recipe.start)
    source = random.integers(2, context - lengths[-1], count, endpoint=True)
    repeat = np.take_along_axis(tokens, source[:, None] + np.arange(lengths[-1]), 1)
    return Prefixes(np.hstack([tokens, repeat]), source, drawn[:, :2], lengths)
