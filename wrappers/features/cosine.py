"""A cosine that vectorises. NumPy's takes one double at a time, and ten times as long."""

import math

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import kernel

# sin(2 pi u) / u as a polynomial in u^2, highest power first. It is good to 1e-17 for |u| <= 1/4.
_SERIES = tuple(
    (-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in reversed(range(11))
)


@kernel
def scaled_cosines(angles: Floats, phases: Floats, scale: float) -> None:
    """Replace `angles`, (T, n), by `scale * cos(angles + phases)`."""
    for t in range(len(angles)):  # a loop over the rows themselves would not vectorise
        for j in range(angles.shape[1]):
            turns = (angles[t, j] + phases[j]) * (1 / math.tau)
            u = 0.25 - abs(turns - np.rint(turns))
            total = 0.0
            for coefficient in _SERIES:
                total = total * (u * u) + coefficient
            angles[t, j] = scale * u * total
