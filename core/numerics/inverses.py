"""Solving with a square matrix of any rank, by the cheapest factorisation that reveals the rank."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular, svd

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.blas import length, product
from marlpe._core.numerics.qr import QR, orthonormal, pivoted_qr

# Singular values below this share of the largest count as 0. Dependent features in float32 leave
# some near 1e-14.
_RANK_TOLERANCE = 1e-11
_NEGLIGIBLE = 1e-3  # of the tolerance. Leaving out so little hardly moves the values that count
_SLIGHT = 0.1  # of the tolerance: the most by which a solver may miss its targets
_FEW = 40  # columns, for which an SVD is as quick as anything
_MANY = 200  # columns, for which arithmetic takes longer than the calls
_DEPENDENT_SHARE = 0.1  # of the columns. For more, null spaces by LU cost about as much as QR
_CLEAR = 1e3  # times the tolerance. Larger values hardly bear on those near it
_ROUNDING = 10 * np.finfo(float).eps

Map = Callable[[Floats], Floats]
Solver = Callable[..., Floats]  # a map that can be told to use the transpose


class Inverse(NamedTuple):
    """Of a matrix with d columns and rank r."""

    times: Map  # from targets, (rows, k), to some x that fits them best, (d, k)
    gain: Callable[[Floats], float]  # for v, (d,): the most that v . x is for targets of length 1
    null_space: Floats  # (d, d - r), whose columns need not be orthogonal
    free: Integers | None = None  # rows in which `null_space` is the identity, if it has such


def invert(matrix: Floats) -> Inverse:
    """By LU if the rank is full or nearly so, and else by QR, or by an SVD for a few columns."""
    d = len(matrix)
    cutoff = _cutoff(matrix, n_steps=2)
    if d <= _FEW:
        return _by_lu(matrix, cutoff) or _by_svd(matrix)
    # A corner takes little time, and if LU fails there then it would most likely be wasted.
    if d > _MANY and not _by_lu(matrix[: d // 2, : d // 2], cutoff):
        return _by_qr(matrix, cutoff)
    return _by_lu(matrix, cutoff) or _by_qr(matrix, cutoff)


def _by_lu(matrix: Floats, cutoff: float) -> Inverse | None:
    """`None` unless a few tiny pivots account for all singular values below the cutoff."""
    d = len(matrix)
    factors, pivots, _ = lapack.dgetrf(matrix)
    sizes = abs(factors.diagonal())
    dependent = np.flatnonzero(sizes <= cutoff)
    if len(dependent) > (0 if d <= _FEW else _DEPENDENT_SHARE * d):
        return None
    # Pivots of 0 are raised. To lower any would make their corner all but singular.
    zeros = np.flatnonzero(sizes < _NEGLIGIBLE * cutoff)
    factors[zeros, zeros] = _NEGLIGIBLE * cutoff

    def solve(targets: Floats, transposed: bool = False) -> Floats:
        return lapack.dgetrs(factors, pivots, targets, trans=transposed)[0]

    null_space, least = matrix[:, :0], cutoff  # all other singular values must exceed the least
    if len(dependent):
        solve, null_space, unfit = _deflated(solve, matrix, dependent)
        left_out = max(length(product(matrix, null_space)), length(product(matrix.T, unfit)))
        if not (left_out <= cutoff and _misfit(solve, matrix) <= _SLIGHT * cutoff):
            return None
        least = max(cutoff, _CLEAR * left_out)
    solve_transposed = partial(solve, transposed=True)
    if not least * _norm(solve, solve_transposed, d) < 1:
        return None
    return Inverse(solve, lambda v: length(solve_transposed(v)), null_space)


def _deflated(solve: Solver, matrix: Floats, dependent: Integers) -> tuple[Solver, Floats, Floats]:
    """From an LU's solver, one for the shortest best fit. Also the null space, and the transpose's.

    LU divides by the tiny pivots of the dependent columns, so its solutions lie all but wholly in
    the null space, and those of the transpose in the space of targets that nothing fits. A unit
    vector at each such column meets its pivot first, and so brings out one direction of that space.
    """
    units = np.zeros((len(matrix), len(dependent)))
    units[dependent, np.arange(len(dependent))] = 1
    left = orthonormal(solve(units, transposed=True))
    right = orthonormal(solve(left))

    def solve_rest(targets: Floats, transposed: bool = False) -> Floats:
        unfit, free = (right, left) if transposed else (left, right)
        solution = solve(targets - product(unfit, product(unfit.T, targets)), transposed)
        return solution - product(free, product(free.T, solution))

    error = solve_rest(product(matrix, right))  # which comes of raising the pivots
    return solve_rest, right - error, left


def _misfit(solve: Map, matrix: Floats) -> float:
    """By how much a solver misses targets that some weights of length 1 fit exactly."""
    targets = product(matrix, _any_direction(len(matrix)))
    return length(product(matrix, solve(targets)) - targets)


def _by_qr(matrix: Floats, cutoff: float) -> Inverse:
    negligible = max(_NEGLIGIBLE * cutoff, _ROUNDING * length(matrix))
    qr = pivoted_qr(matrix, negligible)
    squares = np.einsum("ij,ij->i", qr.rows, qr.rows)
    tails = np.sqrt(np.cumsum(squares[::-1]))  # the norms of the last row, the last two, ...
    rank = np.count_nonzero(tails > cutoff)
    left_out = tails[tails <= cutoff].max(initial=0)
    if _exceeds(qr.rows[:rank, :rank], max(cutoff, _CLEAR * left_out)):
        return _by_substitution(qr.rows[:rank], qr.order, lambda b: qr.rotate(b)[:rank])
    # Singular values lie close to the cutoff, on either side.
    n_rows = np.count_nonzero(tails > negligible)
    rows, order, cut = _truncated(qr.rows[:n_rows])
    return _by_substitution(rows, qr.order[order], lambda b: cut(qr.rotate(b)[:n_rows]))


def _truncated(rows: Floats) -> tuple[Floats, Integers, Map]:
    """The first rows of a triangle, less the singular values below the cutoff.

    Returns such rows again, the order of their columns, and the map that gives their targets.
    The rows get smaller and smaller, so only the last need an SVD, for what they add to the first.
    """
    square = QR(rows.T).triangle  # its columns are the rows, turned
    cutoff = _cutoff(square, n_steps=12)
    is_clear = np.minimum.accumulate(abs(square.diagonal())) > _CLEAR * cutoff
    n_clear = int(is_clear[:-1].sum())
    if not _exceeds(square[:n_clear, :n_clear], _CLEAR * cutoff / 100):
        n_clear = 0
    _, singular, mixing = _svd(square[n_clear:, n_clear:])
    kept, dropped = mixing[singular > cutoff], mixing[singular <= cutoff].T

    # The combinations of all rows that nearly vanish. No weights can fit that part of the targets.
    in_first = product(square[:n_clear, n_clear:], dropped)
    vanishing = np.vstack([-_substitution(square[:n_clear, :n_clear])(in_first), dropped])
    unfit = QR(vanishing).project if dropped.size else np.zeros_like
    last = pivoted_qr(product(kept, rows[n_clear:, n_clear:]), 0.0)
    order = np.append(np.arange(n_clear), n_clear + last.order)

    def cut(targets: Floats) -> Floats:
        targets = targets - unfit(targets)
        return np.vstack([targets[:n_clear], last.rotate(product(kept, targets[n_clear:]))])

    left = np.zeros((n_clear + len(kept), len(order)), order="F")
    left[:n_clear] = rows[:n_clear, order]
    left[n_clear:, n_clear:] = last.rows
    return left, order, cut


def _substitution(triangle: Floats) -> Solver:
    """The function that solves with an upper triangle, which may have no rows."""
    if not len(triangle):
        return lambda targets, trans="N": targets
    return partial(solve_triangular, np.asfortranarray(triangle), check_finite=False)


def _exceeds(triangle: Floats, least: float) -> bool:
    """Whether all singular values of an upper triangle do."""
    if not triangle.diagonal().all():
        return False
    solve = _substitution(triangle)
    return not len(triangle) or least * _norm(solve, partial(solve, trans="T"), len(triangle)) < 1


def _by_substitution(rows: Floats, order: Integers, rotate: Map) -> Inverse:
    """For the first rows of a triangle, whose columns have this order, and targets so rotated."""
    rank, d = rows.shape
    basic, free = order[:rank], order[rank:]
    solve = _substitution(rows[:, :rank])
    null_space = np.zeros((d, d - rank))
    null_space[basic] = -solve(rows[:, rank:])
    null_space[free, np.arange(d - rank)] = 1

    def times(targets: Floats) -> Floats:
        solution = np.zeros((d, targets.shape[1]))
        solution[basic] = solve(rotate(targets))
        return solution

    return Inverse(times, lambda v: length(solve(v[basic], trans="T")), null_space, free)


def _by_svd(matrix: Floats) -> Inverse:
    left, singular, right = _svd(matrix)
    rank = np.count_nonzero(singular > _RANK_TOLERANCE * singular.max(initial=0))
    stretched = right[:rank].T / singular[:rank]
    return Inverse(
        lambda targets: stretched @ (left[:, :rank].T @ targets),
        lambda v: length(v @ stretched),
        right[rank:].T,
    )


def _svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    try:
        return svd(matrix, check_finite=False)
    except np.linalg.LinAlgError:  # the quick method can fail where many values are rounding errors
        return svd(matrix, lapack_driver="gesvd")


def _cutoff(matrix: Floats, n_steps: int) -> float:
    """About the largest singular value that counts as 0."""
    maps = partial(product, matrix), partial(product, matrix.T)
    return _RANK_TOLERANCE * _norm(*maps, len(matrix), n_steps)


def _norm(times: Map, transposed_times: Map, d: int, n_steps: int = 2) -> float:
    """About the largest singular value of a map, by power iteration. NaN if the map overflows."""
    vector = _any_direction(d)
    with np.errstate(all="ignore"):
        for multiply in n_steps * (times, transposed_times):
            vector = multiply(vector / length(vector))
        return length(vector)


def _any_direction(d: int) -> Floats:
    """A vector of length 1 that is as good as random."""
    vector = np.cos(np.arange(d) ** 2)
    return vector / length(vector)
