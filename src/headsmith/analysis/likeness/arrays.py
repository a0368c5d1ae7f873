"""A matrix as users get it: whole with labels, and as a fixed excerpt for the JSON."""

import numpy as np
from torch import Tensor

from headsmith.models.model import to_numpy
from headsmith.results.likeness import EXCERPT, Labelled, Table


def labelled(matrix: Tensor, labels: list[str]) -> Labelled:
    return Labelled(matrix.cpu().numpy(), labels, labels)


def sample(tokens: int, seed: int, size: int = EXCERPT) -> np.ndarray:
    """The tokens of an excerpt. The first few would not do: low ids are a kind of their own."""
    return np.sort(np.random.default_rng([seed, tokens, 2]).permutation(tokens)[:size])


def excerpt(matrix: Tensor, kept: np.ndarray) -> Table:
    """Some rows and the same columns, to four figures of the largest entry."""
    values = to_numpy(matrix)[np.ix_(kept, kept)]
    decimals = 3 - int(np.floor(np.log10(max(np.abs(values).max(), 1e-6))))
    table: Table = (values.round(min(decimals, 8)) + 0.0).tolist()
    return table
