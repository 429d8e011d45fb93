"""Samples in the one form that critics learn from."""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import LARGEST, Flags, Floats, Reals, as_finite
from marlpe._core.boxes import Box, boxed
from marlpe._core.compiling import kernel, unchecked
from marlpe.critics.kernels.simd_arrays import largest_square, sum_of_squares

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
        return Samples._make(array[start:stop] for array in self)

    @property
    def box(self) -> "Box[Samples]":
        return boxed(self)


@unchecked
@kernel
def size_of_all(numbers: Floats) -> float:
    """The sum of squares. NumPy's would wake BLAS's threads, which then starve other processes."""
    return sum_of_squares(numbers)


@unchecked
@kernel
def largest_reward_square(rewards: Floats) -> float:
    """In one pass, where NumPy takes two."""
    return largest_square(rewards)


@kernel
def _size_of_singles(numbers: Reals) -> float:
    total = np.float32(0)
    for k in range(len(numbers)):
        total += numbers[k] * numbers[k]
    return float(total)


def require_finite(name: str, array: Reals) -> None:
    """`as_finite`, for a float array in C order, without its passes and copies."""
    size = size_of_all if array.itemsize == 8 else _size_of_singles
    if not size(array.reshape(-1)) < LARGEST:  # one quick pass clears nearly all
        as_finite(name, array)
