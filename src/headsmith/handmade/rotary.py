"""The shift where positions are rotations, as in Pythia and Llama, and not a block of the stream.

Rotary attention turns each plane of a query or key by (its frequency × the position). Let the key
be one constant vector, and the query that vector turned one position back. They line up exactly
when the key is one position earlier.
"""

import numpy as np
from jaxtyping import Complex, Float


def turned_back(
    radians: Float[np.ndarray, " plane"], context: int, back: int
) -> Complex[np.ndarray, " plane"]:
    """Each plane's vector. Against `back=0`, its own offset outscores every other by 1 or more."""
    offsets = np.arange(1, context)[:, None]
    margin = (1 - np.cos(offsets * radians)).sum(1).min()
    return np.exp(-1j * back * radians) / np.sqrt(margin)
