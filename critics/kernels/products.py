"""Matrix products with a side that may be thin. BLAS then spends longer on copying than on sums."""

import numpy as np

from marlpe._core.arrays import Floats, Reals
from marlpe._core.compiling import kernel, unchecked
from marlpe.critics.kernels.simd import zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, load, store

_FEW_AGENTS = 20
_LONG_ENOUGH = 16  # features, for sums to vectorise
_FEW_SUMS = 1024
_IN_CACHE = 128  # rows


def values_of(rows: Reals, weights: Floats) -> Floats:
    """`rows @ weights.T`, for arrays in C order."""
    n, d = weights.shape
    is_thin = n <= _FEW_AGENTS and 2 * n <= d and d >= _LONG_ENOUGH and len(rows) > 1
    return _few_values(rows, weights) if is_thin else rows @ weights.T


def outer_sums(left: Floats, n: int, right: Floats, m: int) -> Floats:
    """For each v, the sum over k of the outer product of `left[k, v, :n]` and `right[k, v, :m]`.

    Both are in C order, and `right` is padded.
    """
    if n * right.shape[2] <= _FEW_SUMS:
        return _few_outer_sums(left, n, right)[:, :n, :m]
    return left[..., :n].transpose(1, 2, 0) @ right[..., :m].swapaxes(0, 1)


@kernel
def _few_values(rows: Reals, weights: Floats) -> Floats:
    """Two rows and three agents at a time, so that each number loaded serves several sums."""
    values = np.empty((len(rows), len(weights)))
    for s in range(0, len(rows), 2):
        for i in range(0, len(weights), 3):
            t = min(s + 1, len(rows) - 1)
            j, k = min(i + 1, len(weights) - 1), min(i + 2, len(weights) - 1)
            si = sj = sk = ti = tj = tk = 0.0
            for f in range(rows.shape[1]):
                x, y, u, v, w = rows[s, f], rows[t, f], weights[i, f], weights[j, f], weights[k, f]
                si, sj, sk = si + x * u, sj + x * v, sk + x * w
                ti, tj, tk = ti + y * u, tj + y * v, tk + y * w
            values[s, i], values[s, j], values[s, k] = si, sj, sk
            values[t, i], values[t, j], values[t, k] = ti, tj, tk
    return values


@unchecked
@kernel
def _few_outer_sums(left: Floats, n: int, right: Floats) -> Floats:
    """Four entries of `left` at a time. Past the last, it repeats that one."""
    n_rows, n_viewers, width = right.shape
    sums = np.zeros((n_viewers, n + 3, width))
    for first in range(0, n_rows, _IN_CACHE):
        for v in range(n_viewers):
            for i in range(0, n, 4):
                p, q, r = min(i + 1, n - 1), min(i + 2, n - 1), min(i + 3, n - 1)
                for j in range(0, width, WIDTH):
                    a = b = c = d = zeros(WIDTH)
                    for k in range(first, min(first + _IN_CACHE, n_rows)):
                        lanes = load(right, (k, v, j), WIDTH)
                        a, b = a + left[k, v, i] * lanes, b + left[k, v, p] * lanes
                        c, d = c + left[k, v, q] * lanes, d + left[k, v, r] * lanes
                    for k, more in enumerate((a, b, c, d), i):
                        store(sums, (v, k, j), load(sums, (v, k, j), WIDTH) + more)
    return sums
