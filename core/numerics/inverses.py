"""Solving with a square matrix of any rank, by the cheapest factorisation that reveals the rank."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.linalg import lapack, solve_triangular

from marlpe._core.arrays import Floats, Integers

# Singular values below this share of the largest count as 0. Dependent features in float32 leave
# some near 1e-14.
_RANK_TOLERANCE = 1e-11
_NEGLIGIBLE = 1e-3  # of the tolerance. Leaving out so little hardly moves the values that count
_FEW = 40  # columns, for which an SVD is as quick as anything
_BLOCK = 96  # columns that a QR factorisation takes at a time

Map = Callable[[Floats], Floats]


class Inverse(NamedTuple):
    """Of a matrix with d columns and rank r."""

    times: Map  # from targets, (rows, k), to some x that fits them best, (d, k)
    gain: Callable[[Floats], float]  # for v, (d,): the most that v . x is for targets of length 1
    null_space: Floats  # (d, d - r), whose columns need not be orthogonal


def invert(matrix: Floats) -> Inverse:
    """By LU if the rank is full, else by QR, and by the slow SVD only where that is in doubt."""
    cutoff = _RANK_TOLERANCE * _norm(matrix.dot, matrix.T.dot, len(matrix))
    factors, pivots, _ = lapack.dgetrf(matrix)

    def solve(targets: Floats, transposed: bool = False) -> Floats:
        return lapack.dgetrs(factors, pivots, targets, trans=transposed)[0]

    solve_transposed = partial(solve, transposed=True)
    if cutoff * _norm(solve, solve_transposed, len(matrix)) < 1:
        return Inverse(solve, lambda v: _length(solve_transposed(v)), matrix[:, :0])
    return _by_svd(matrix) if len(matrix) <= _FEW else _by_qr(matrix, cutoff)


def triangulate(matrix: Floats) -> tuple[Floats, Map]:
    """R, and the product with Q^T, where Q R is a matrix with no more columns than rows."""
    n_columns = matrix.shape[1]
    reflections, factors, _ = lapack.dgeqrt(min(_BLOCK, n_columns), matrix)

    def rotate(vectors: Floats) -> Floats:
        return lapack.dgemqrt(reflections, factors, vectors, trans="T")[0][:n_columns]

    return np.tril(reflections[:n_columns].T).T, rotate


def _by_qr(matrix: Floats, cutoff: float) -> Inverse:
    order = _independent_first(matrix)
    triangle, rotate = triangulate(matrix.T[order].T)
    squares = np.einsum("ij,ij->i", triangle, triangle)
    tails = np.sqrt(np.cumsum(squares[::-1]))  # the norms of the last row, the last two, ...
    rows = triangle[: np.count_nonzero(tails > cutoff)]
    inverse = _by_substitution(rows, cutoff)
    if inverse is None:  # singular values lie close to the cutoff, on either side
        rows = triangle[: np.count_nonzero(tails > _NEGLIGIBLE * cutoff)]
        inverse = _by_svd(rows)
    back = np.argsort(order)
    return Inverse(
        lambda targets: inverse.times(rotate(targets)[: len(rows)])[back],
        lambda v: inverse.gain(v[order]),
        inverse.null_space[back],
    )


def _independent_first(matrix: Floats) -> Integers:
    """An order of the columns in which each adds about as much as any to those before it.

    It is that of LU's pivots in random mixtures of the rows, which are far cheaper than QR's own.
    """
    d = len(matrix)
    rng = np.random.default_rng(0)
    factors = rng.uniform(1, 2, size=(d, 1)) * rng.choice([-1, 1], size=(d, 1))
    # Unlike the usual cosine transform, type 4 has no symmetry by which two rows could cancel.
    mixtures = fft.dct(factors * matrix, type=4, axis=0, overwrite_x=True)[rng.permutation(d)]
    _, swaps, _ = lapack.dgetrf(mixtures.T, overwrite_a=True)
    order = list(range(d))
    for place, other in enumerate(swaps.tolist()):
        order[place], order[other] = order[other], order[place]
    return np.array(order)


def _by_substitution(rows: Floats, cutoff: float) -> Inverse | None:
    """For the first rows of a triangle, unless they may have a singular value below the cutoff."""
    rank, d = rows.shape
    square = np.asfortranarray(rows[:, :rank])
    if not rank or not square.diagonal().all():
        return None
    solve = partial(solve_triangular, square, check_finite=False)
    solve_transposed = partial(solve, trans="T")
    if not cutoff * _norm(solve, solve_transposed, rank) < 1:
        return None
    return Inverse(
        lambda targets: np.pad(solve(targets), ((0, d - rank), (0, 0))),
        lambda v: _length(solve_transposed(v[:rank])),
        np.vstack([solve(rows[:, rank:]), -np.eye(d - rank)]),
    )


def _by_svd(matrix: Floats) -> Inverse:
    left, singular, right = np.linalg.svd(matrix)
    rank = np.count_nonzero(singular > _RANK_TOLERANCE * singular.max(initial=0))
    stretched = right[:rank].T / singular[:rank]
    return Inverse(
        lambda targets: stretched @ (left[:, :rank].T @ targets),
        lambda v: _length(v @ stretched),
        right[rank:].T,
    )


def _norm(times: Map, transposed_times: Map, d: int) -> float:
    """About the largest singular value of a map, by power iteration. NaN if the map overflows."""
    vector = np.cos(np.arange(d) ** 2)  # as good as random
    with np.errstate(all="ignore"):
        for product in 2 * (times, transposed_times):
            vector = product(vector / _length(vector))
        return _length(vector)


def _length(vector: Floats) -> float:
    return math.sqrt(vector @ vector)
