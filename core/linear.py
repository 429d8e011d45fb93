"""The one linear solve behind LSTD and the exact fixed point."""

import numpy as np

from marlpe._core.arrays import Floats

# Dependent features in float32 leave singular values near 1e-14 of the largest.
_RANK_TOLERANCE = 1e-11
# A feature that is all but zero, such as a far-off bump, must not be scaled up into a real one.
_SMALLEST_SCALE = 1e-6


def least_norm_solve(matrix: Floats, targets: Floats) -> Floats:
    """The shortest x with `matrix @ x = targets`, for a (d, d) matrix and (d, k) targets.

    Features are often dependent, and often of very different sizes. The rank is judged after
    scaling the diagonal to 1, so that a small feature is not mistaken for a dependent one.
    """
    size = np.sqrt(np.abs(matrix.diagonal()))[:, None]
    size = np.maximum(size, _SMALLEST_SCALE * size.max() or 1.0)
    left, singular, right = np.linalg.svd(matrix / size / size.T)
    kept = singular > _RANK_TOLERANCE * singular[0]
    solution = (right[kept].T / singular[kept]) @ (left[:, kept].T @ (targets / size)) / size
    # That is the shortest solution in the scaled units. Take out what the matrix leaves free.
    free, _ = np.linalg.qr(right[~kept].T / size)
    return solution - free @ (free.T @ solution)
