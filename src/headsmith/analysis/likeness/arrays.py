"""A matrix as users get it: whole with labels, and as a fixed excerpt for the JSON."""

import numpy as np
from torch import Tensor

from headsmith.models.model import to_numpy
from headsmith.results.likeness import EXCERPT, Labelled, Table


def labelled(matrix: Tensor, labels: list[str]) -> Labelled:
    return Labelled(matrix.cpu().numpy(), labels, labels)


def excerpt(matrix: Tensor) -> Table:
    """The first rows and columns, to four figures of the largest entry."""
    values = to_numpy(matrix[:EXCERPT, :EXCERPT])
    decimals = 3 - int(np.floor(np.log10(max(np.abs(values).max(), 1e-6))))
    table: Table = (values.round(min(decimals, 8)) + 0.0).tolist()
    return table
