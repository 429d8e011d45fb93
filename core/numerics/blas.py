"""SciPy's BLAS and LAPACK, beside NumPy's.

Each package's wheel brings a BLAS of its own, whose threads go on spinning for a tenth of a second
after a call. They take the cores from the other's threads, and from torch's, so a short call can
take twenty times as long. Hence SciPy gets threads only for long work, which then stays with SciPy.
"""

import math
import os
import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache

import scipy
from scipy.linalg import blas
from threadpoolctl import ThreadpoolController

from marlpe._core.arrays import Floats

_WORTH_THREADS = 2000  # rows of a square matrix, whose factorisation outlasts the spinning


def threads_for(n_rows: int) -> AbstractContextManager[None]:
    """The `with` block around SciPy's work on a square matrix."""
    return _ONE_THREAD if n_rows < _WORTH_THREADS else nullcontext()


def product(matrix: Floats, other: Floats) -> Floats:
    """`matrix @ other` by SciPy, for another matrix or a vector."""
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


@cache
def _scipys_own() -> ThreadpoolController:
    """No library, where SciPy shares NumPy's. A wheel's is in `scipy.libs` or `scipy/.dylibs`."""
    folder = os.path.realpath(scipy.__path__[0])
    loaded = ThreadpoolController().select(user_api="blas")
    paths = [library["filepath"] for library in loaded.info()]
    return loaded.select(filepath=[path for path in paths if path.startswith(folder)])


class _OneThread:
    """The limit is the whole process's, so the last of Python's threads to leave lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_inside = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_inside:
                self._limit.enter_context(_scipys_own().limit(limits=1))
            self._n_inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                self._limit.close()


_ONE_THREAD = _OneThread()
