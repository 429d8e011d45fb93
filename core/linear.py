"""The one linear solve behind LSTD and the exact fixed point."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import LARGEST, Floats

# Dependent features in float32 leave singular values near 1e-14 of the largest.
_RANK_TOLERANCE = 1e-11
# Smaller features count as this size where weights are compared. Otherwise rounding in the weight
# of one that is all but zero, such as a far-off bump, would swamp the weights of the others.
_SMALLEST_SCALE = 1e-6
_ROUNDING = 50 * np.finfo(float).eps


class _Inverse(NamedTuple):
    """Of a (d, d) matrix of rank r."""

    pseudo: Floats  # (d, d)
    null_space: Floats  # (d, d - r), with orthonormal columns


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
    is_used = np.count_nonzero(matrix, axis=0) > 0
    matrix = matrix * is_used[:, None]
    tie = None
    if origin is not None:
        tie = np.append(origin, -1.0)  # the constant's weight is origin . w
        is_used |= tie != 0
        tie = tie[is_used]
    solution = np.zeros(targets.shape)
    if is_used.any():
        solution[is_used] = _solve(matrix[is_used][:, is_used], targets[is_used], tie)
    return solution if origin is None else solution[:-1]


def _solve(matrix: Floats, targets: Floats, tie: Floats | None) -> Floats:
    """With a `tie`, the best x with `tie @ x = 0`, whose last entry adds nothing to its length."""
    size = _sizes(matrix)
    inverse = _invert(matrix / size / size.T)
    scaled = inverse.pseudo @ (targets / size)
    free = inverse.null_space
    if tie is not None:
        scaled, free = _tied(scaled, tie / size[:, 0], inverse)
    if not free.size:
        return scaled / size
    # That is the shortest solution in the scaled units. Take out what the matrix leaves free.
    unit = np.maximum(size, _SMALLEST_SCALE * size.max())
    counted = slice(None if tie is None else -1)
    directions, triangle = np.linalg.qr((free / unit)[counted])
    amounts = np.linalg.solve(triangle, directions.T @ (scaled / unit)[counted])
    return (scaled - free @ amounts) / size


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


def _invert(matrix: Floats) -> _Inverse:
    # A plain inverse is many times as quick as an SVD, and its norm bounds the condition number.
    with suppress(np.linalg.LinAlgError), np.errstate(over="ignore"):
        inverse = np.linalg.inv(matrix).astype(float, copy=False)
        if np.linalg.norm(matrix) * np.linalg.norm(inverse) < 1 / _RANK_TOLERANCE:
            return _Inverse(inverse, matrix[:, :0])
    left, singular, right = np.linalg.svd(matrix)
    kept = singular > _RANK_TOLERANCE * singular[0]
    return _Inverse((right[kept].T / singular[kept]) @ left[:, kept].T, right[~kept].T)


def _tied(solution: Floats, tie: Floats, inverse: _Inverse) -> tuple[Floats, Floats]:
    """The solution moved to where `tie @ x = 0`, and the null space that is left there."""
    free = inverse.null_space
    reach = tie @ free
    if np.linalg.norm(reach) > _ROUNDING * np.linalg.norm(tie @ inverse.pseudo):
        # The features can form a constant of their own, so the move changes no value.
        direction = free @ reach
        basis, _ = np.linalg.qr(reach[:, None], mode="complete")
        free = free @ basis[:, 1:]
    else:
        direction = inverse.pseudo @ tie  # as a Lagrange multiplier moves it
    return solution - np.outer(direction, tie @ solution) / (tie @ direction), free
