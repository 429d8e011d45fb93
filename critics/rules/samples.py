"""Samples in the one form that critics learn from."""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Flags, Floats
from marlpe.critics.boxes import Box, boxed

NO_FLAGS = np.zeros((0, 1, 1), dtype=bool)
NO_RATIOS = np.zeros((0, 1, 1))


class Samples(NamedTuple):
    """T time steps of B copies. V is 1 in the shared view, and N in the own view.

    Kernels rely on these dtypes, and on C order.
    """

    features: Floats  # (T, B, V, d)
    rewards: Floats  # (T, B, N)
    next_features: Floats  # (T, B, V, d)
    terminated: Flags  # (T, B, V), or empty when all are false
    truncated: Flags  # the same
    ratios: Floats  # (T, B, V), or empty when all are 1

    def steps(self, start: int, stop: int) -> "Samples":
        """Views of the time steps from `start` to `stop`."""
        return Samples._make(array[start:stop] for array in self)

    def blocks(self, most: int) -> "list[Samples]":
        """The samples in order, in blocks of at most so many time steps."""
        if len(self.rewards) <= most:
            return [self]
        return [self.steps(start, start + most) for start in range(0, len(self.rewards), most)]

    @property
    def box(self) -> "Box[Samples]":
        """The samples as one argument of a kernel."""
        return boxed(self)
