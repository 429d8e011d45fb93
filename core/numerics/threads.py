"""Keeping the threads of NumPy, SciPy and torch out of each other's way.

Each wheel brings a pool of its own. Those of NumPy and SciPy go on spinning for a tenth of a second
after a call, and take the cores from the other pools, whose short calls then take up to twenty
times as long. So work that is shorter than that spinning does without threads.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import scipy.linalg
from threadpoolctl import ThreadpoolController

Threads = AbstractContextManager[None]
ALL_THREADS: Threads = nullcontext()

_LONG = 2000**3  # multiplications: those of a product of two matrices with 2,000 rows


def scipy_threads(n_rows: int) -> Threads:
    """The `with` block around SciPy's work on a square matrix, between NumPy's."""
    return _threads(scipy, n_rows**3)


def numpy_threads(n_multiplications: int) -> Threads:
    """The `with` block around NumPy's work, between torch's."""
    return _threads(np, n_multiplications)


def _threads(package: ModuleType, n_multiplications: int) -> Threads:
    # A limit is the whole process's. Python's threads would restore each other's limits.
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or n_multiplications >= _LONG:
        return ALL_THREADS
    blas = _own_blas(package)
    # A limit of one that is already there may end meanwhile, and must not be put back then.
    has_threads = any(library.num_threads > 1 for library in blas.lib_controllers)
    return _one_thread(blas) if has_threads else ALL_THREADS


@contextmanager
def _one_thread(blas: Any) -> Iterator[None]:
    # The first only notes the numbers, and restores them if Ctrl-C comes as the second begins.
    with blas.limit(limits=None), blas.limit(limits=1):
        yield


@cache
def _own_blas(package: ModuleType) -> Any:
    """The wheel's own, in `scipy.libs` or the like. A shared one has no other pool to yield to."""
    folder = os.path.realpath(package.__path__[0])
    loaded = ThreadpoolController().select(user_api="blas")
    paths = [library["filepath"] for library in loaded.info()]
    return loaded.select(filepath=[path for path in paths if path.startswith(folder)])
