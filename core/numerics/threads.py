"""Keeping the threads of NumPy, SciPy and torch out of each other's way.

Each wheel brings a pool of its own. Those of NumPy and SciPy go on spinning for a tenth of a second
after a call, and take the cores from the other pools, whose short calls then take up to twenty
times as long. So work that is shorter than that spinning does without threads.
"""

import os
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import scipy.linalg
from threadpoolctl import ThreadpoolController

Threads = AbstractContextManager[None]
ALL_THREADS: Threads = nullcontext()

_LONG = 8e9  # multiplications in a matrix product


def scipy_threads(n_rows: int) -> Threads:
    """The `with` block around SciPy's work on a square matrix, between NumPy's."""
    return _ONE_IN_SCIPY if n_rows**3 < _LONG else ALL_THREADS


def numpy_threads(n_multiplications: int) -> Threads:
    """The `with` block around NumPy's work, between torch's."""
    return _ONE_IN_NUMPY if n_multiplications < _LONG else ALL_THREADS


class _OneThread(Threads):
    """The limit is the whole process's, so the last of Python's threads to leave lifts it."""

    def __init__(self, package: ModuleType) -> None:
        self._folder = os.path.realpath(package.__path__[0])
        self._lock = threading.Lock()
        self._n_inside = 0
        self._before: dict[Any, int] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_inside:
                self._before = {library: library.num_threads for library in self._libraries}
                for library in self._libraries:
                    library.set_num_threads(1)
            self._n_inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                for library, n_threads in self._before.items():
                    library.set_num_threads(n_threads)

    @cached_property
    def _libraries(self) -> list[Any]:
        """The wheel's own, in `scipy.libs`, `scipy/.dylibs` or the like. Not a shared one."""
        loaded = ThreadpoolController().select(user_api="blas").lib_controllers
        return [library for library in loaded if library.filepath.startswith(self._folder)]


_ONE_IN_NUMPY, _ONE_IN_SCIPY = _OneThread(np), _OneThread(scipy)
