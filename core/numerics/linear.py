"""The one linear solve behind LSTD and the exact fixed point."""

import numpy as np
from scipy.linalg import solve_triangular

from marlpe._core.arrays import LARGEST, Floats, Integers
from marlpe._core.numerics.blas import product
from marlpe._core.numerics.inverses import Inverse, invert
from marlpe._core.numerics.qr import QR, orthonormal
from marlpe._core.numerics.threads import scipy_threads

# Smaller features count as this size where weights are compared. Otherwise rounding in the weight
# of one that is all but zero, such as a far-off bump, would swamp the weights of the others.
_SMALLEST_SCALE = 1e-6
_ROUNDING = 50 * np.finfo(float).eps


def least_norm_solve(matrix: Floats, targets: Floats, origin: Floats | None = None) -> Floats:
    """The shortest x with `matrix @ x = targets`, for a (d, d) matrix and (d, k) targets.

    Features are often dependent, and often of very different sizes. The rank is judged after
    scaling the diagonal to 1, so that a small feature is not mistaken for a dependent one.

    Args:
        origin: (d - 1,), if the equations are those of the features less this origin, followed by
            the constant 1. The result, (d - 1, k), is then the weights of the features themselves.
    """
    # A weight that is in no equation is 0, and its own equation could only bend the others. That is
    # so of a state that was never met, and of a constant where nothing is discounted.
    is_used = np.asarray(matrix.any(axis=0))
    if not is_used.all():
        matrix = matrix * is_used[:, None]
    tie = None
    if origin is not None:
        tie = np.append(origin, -1.0)  # the constant's weight is origin . w
        is_used |= tie != 0
        tie = tie[is_used]
    if not is_used.all():
        matrix = matrix[np.ix_(is_used, is_used)]
    solution = np.zeros(targets.shape)
    if is_used.any():
        with scipy_threads(len(matrix)):
            solution[is_used] = _solve(matrix, targets[is_used], tie)
    return solution if origin is None else solution[:-1]


def _solve(matrix: Floats, targets: Floats, tie: Floats | None) -> Floats:
    """With a `tie`, the best x with `tie @ x = 0`, whose last entry adds nothing to its length."""
    size = _sizes(matrix)
    inverse = invert(matrix / size / size.T)
    scaled = inverse.times(targets / size)
    free = inverse.null_space
    if tie is not None:
        scaled, free = _tied(scaled, tie / size[:, 0], inverse)
    if not free.size:
        return scaled / size
    # That is one solution of many. Take out what the matrix leaves free.
    unit = np.maximum(size, _SMALLEST_SCALE * size.max())
    if tie is None and inverse.free is not None and 2 * len(inverse.free) > len(matrix):
        row_space = QR(unit * _row_space(free, inverse.free))
        for _ in range(2):  # the first solution can be so long that its rounding errors show
            shortest = unit * row_space.project(scaled / unit)
            scaled = scaled - product(free, (scaled - shortest)[inverse.free])
        return scaled / size
    counted = slice(None if tie is None else -1)
    amounts = _best_fit((free / unit)[counted], (scaled / unit)[counted])
    return (scaled - product(free, amounts)) / size


def _best_fit(matrix: Floats, targets: Floats) -> Floats:
    """Least squares, for independent columns."""
    factors = QR(matrix)
    return solve_triangular(factors.triangle, factors.rotate(targets)[: matrix.shape[1]])


def _row_space(null_space: Floats, free: Integers) -> Floats:
    """All that is orthogonal to a null space. Where the rank is low, that is far less."""
    basic = np.delete(np.arange(len(null_space)), free)
    row_space = np.zeros((len(null_space), len(basic)))
    row_space[basic, np.arange(len(basic))] = 1
    row_space[free] = -null_space[basic].T
    return row_space


def _sizes(matrix: Floats) -> Floats:
    """Each feature's size, (d, 1): the root of its diagonal entry, unless that has cancelled."""
    size = np.sqrt(np.abs(matrix.diagonal()))
    least = _SMALLEST_SCALE * size.max() or 1.0
    small = np.flatnonzero(size < least)
    # A feature that is small in truth is small in the rest of its row and column too.
    beside = np.maximum(np.abs(matrix[small]), np.abs(matrix.T[small])) / np.maximum(size, least)
    has_cancelled = size[small] <= np.maximum(beside.max(1) / 100, 1 / LARGEST)
    size[small[has_cancelled]] = least
    return size[:, None]


def _tied(solution: Floats, tie: Floats, inverse: Inverse) -> tuple[Floats, Floats]:
    """The solution moved to where `tie @ x = 0`, and the null space that is left there."""
    free = inverse.null_space
    if free.size:
        free = orthonormal(free)
    reach = product(free.T, tie)
    if np.linalg.norm(reach) > _ROUNDING * inverse.gain(tie):
        # The features can form a constant of their own, so the move changes no value.
        direction = product(free, reach)
        free = QR(reach[:, None]).rotate(free.T)[1:].T
    else:
        direction = inverse.times(tie[:, None])[:, 0]  # as a Lagrange multiplier moves it
    return solution - np.outer(direction, tie @ solution) / (tie @ direction), free
