"""Numba compilation, with a disk cache that never runs stale code."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# These two flags let sums vectorise. The rest of fastmath would remove the checks for NaN.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def rule(function: Function) -> Function:
    """Mark a plain function as one that kernels may call. It allocates nothing, and is inlined."""
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


def kernel(function: Function, variant: str = "") -> Function:
    """Compile a loop at its first call, and cache it on disk.

    Numba notices edits to the kernel's own file only. So the cache entry is named after every
    file whose rules the kernel reaches, and after `variant`, which tells apart closures.
    """
    files = {Path(inspect.getfile(reached)) for reached in _reached(function)} | {Path(__file__)}
    cache = all(file.is_file() for file in files)  # rules typed at a prompt have no file
    if cache:
        source = b"".join(sorted(file.read_bytes() for file in files)) + variant.encode()
        function.__qualname__ = f"{function.__name__}_{hashlib.sha256(source).hexdigest()[:16]}"
    try:
        return numba.njit(cache=cache, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the install folder nor the home folder can be written
        return numba.njit(nogil=True, **_OPTIONS)(function)


def _reached(function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    yield function
    names = inspect.getclosurevars(function)
    for value in (*names.nonlocals.values(), *names.globals.values()):
        if inspect.isfunction(value) and not value.__module__.startswith("numba"):
            yield from _reached(value)
