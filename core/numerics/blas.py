"""Products by SciPy's BLAS, for code that also calls SciPy's LAPACK.

NumPy brings a BLAS of its own, and `threads.py` says why taking turns between the two is slow.
"""

import math

from scipy.linalg import blas

from marlpe._core.arrays import Floats


def product(matrix: Floats, other: Floats) -> Floats:
    """`matrix @ other`, for another matrix or a vector."""
    if not (matrix.size and other.size):  # which SciPy refuses
        return matrix @ other
    is_by_rows = matrix.flags.c_contiguous  # it would copy such a matrix, but not its transpose
    by_columns = matrix.T if is_by_rows else matrix
    if other.ndim == 1:
        return blas.dgemv(1.0, by_columns, other, trans=is_by_rows)
    return blas.dgemm(1.0, by_columns, other, trans_a=is_by_rows)


def length(array: Floats) -> float:
    """The root of the sum of all squares."""
    entries = array.ravel("K")
    return math.sqrt(blas.ddot(entries, entries)) if len(entries) else 0.0
