"""Sums of many outer products of short vectors, which BLAS would first copy to its own layout."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import kernel, rule, unchecked
from marlpe.critics.kernels.simd import REGISTER, Simd, next_index, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, load, store

_LONGEST = 128  # entries. For more, that copy pays, and so do BLAS's threads.
_ROWS = 6  # of the result that are in registers at a time
_COLUMNS = 2 * REGISTER
_IN_CACHE = 2**12  # numbers of both factors that are taken at a time


def products(left: Floats, right: Floats, n_rows: int, n_columns: int) -> Floats:
    """For each v, `left[:, v, :n_rows].T @ right[:, v, :n_columns]`, as (V, n_rows, n_columns).

    Both are in C order, and `right` is padded.
    """
    if n_columns > _LONGEST:
        return left[..., :n_rows].transpose(1, 2, 0) @ right[..., :n_columns].swapaxes(0, 1)
    sums = np.zeros((right.shape[1], n_rows, right.shape[2]))
    _products(left, right, n_columns, sums)
    return sums[..., :n_columns]


@rule
def _add_tile(
    left: Floats, right: Floats, terms: range, v: int, i: int, j: int, nothing: Simd, sums: Floats
) -> None:
    """Add these terms' products to `_ROWS` rows from i on, and some columns from j on.

    `nothing` has a zero for each of those.
    """
    last = sums.shape[1] - 1

    def term(k: int, row: int, entries: Simd) -> Simd:
        within = min(i + row, last)  # the last row stands in for any after it
        return left[np.uint64(k), np.uint64(v), np.uint64(within)] * entries

    def add(row: int, entries: Simd) -> None:
        if i + row <= last:
            store(sums, (v, i + row, j), load(sums, (v, i + row, j), nothing) + entries)

    a = b = c = d = e = f = nothing
    k = terms.start
    while k < terms.stop:
        entries = load(right, (k, v, j), nothing)
        a += term(k, 0, entries)
        b += term(k, 1, entries)
        c += term(k, 2, entries)
        d += term(k, 3, entries)
        e += term(k, 4, entries)
        f += term(k, 5, entries)
        k = next_index(k, 1)
    for row, entries in enumerate((a, b, c, d, e, f)):
        add(row, entries)


@unchecked
@kernel
def _products(left: Floats, right: Floats, n_columns: int, sums: Floats) -> None:
    n_terms, n_viewers, width = right.shape
    step = max(_IN_CACHE // (left.shape[2] + width), 32)
    for first in range(0, n_terms, step):
        terms = range(first, min(first + step, n_terms))
        for v in range(n_viewers):
            for i in range(0, sums.shape[1], _ROWS):
                j = 0
                while n_columns - j > _COLUMNS - WIDTH:
                    _add_tile(left, right, terms, v, i, j, zeros(_COLUMNS), sums)
                    j += _COLUMNS
                if j < n_columns:
                    _add_tile(left, right, terms, v, i, j, zeros(WIDTH), sums)
