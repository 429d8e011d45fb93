"""Quick passes over whole arrays, to find numbers that are not finite."""

import numpy as np

from marlpe._core.arrays import LARGEST, Floats, Reals, as_finite
from marlpe._core.numerics.compiling import kernel, unchecked
from marlpe.critics.kernels.simd_arrays import largest_square, sum_of_squares


@unchecked
@kernel
def _sum_of_float64_squares(numbers: Floats) -> float:
    """NumPy's dot product would wake BLAS's threads, which then starve other processes."""
    return sum_of_squares(numbers)


@kernel
def _sum_of_float32_squares(numbers: Reals) -> float:
    total = np.float32(0)
    for k in range(len(numbers)):
        total += numbers[k] * numbers[k]
    return float(total)


@unchecked
@kernel
def largest_reward_square(rewards: Floats) -> float:
    """In one pass, where NumPy takes two. A NaN may go unnoticed."""
    return largest_square(rewards)


def require_finite(name: str, array: Reals) -> None:
    """`as_finite`, for a float array in C order, without its passes and copies."""
    add_squares = _sum_of_float64_squares if array.itemsize == 8 else _sum_of_float32_squares
    if not add_squares(array.reshape(-1)) < LARGEST:  # one quick pass clears nearly all
        as_finite(name, array)
