"""Sums, extremes, spreads and norms of an agent's row or a whole array, and matrix products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from marlpe.critics.kernels.custom.inlining import by_types, inlined
from marlpe.critics.kernels.custom.numpy_loops import inner_loop
from marlpe.critics.kernels.custom.stand_ins import HandBack
from marlpe.critics.kernels.custom.stand_ins.kinds import BYTES, constant, is_floats
from marlpe.critics.kernels.custom.stand_ins.sorting import sort

_BUFFER = 8192  # some versions of NumPy sum a longer row in pieces
_add_loop, _dot_loop, _matmul_loop = map(inner_loop, (np.add, np.vecdot, np.matmul))


@by_types
def dot(a: Any, b: Any) -> Any:
    """`a @ b`, for vectors or matrices."""

    def of_vectors(a: Any, b: Any) -> float:
        _require_many_entries(a, b)
        return _inner_product(a, b)

    if not (is_floats(a, 1, 2) and is_floats(b, 1, 2)):
        return None
    return {
        (1, 1): of_vectors,
        (1, 2): lambda a, b: _matrix_product(np.expand_dims(_dense(a), 0), _dense(b))[0],
        (2, 1): lambda a, b: _matrix_product(_dense(a), np.expand_dims(_dense(b), 1)).ravel(),
        (2, 2): lambda a, b: _matrix_product(_dense(a), _dense(b)),
    }[a.ndim, b.ndim]


@by_types
def transposed(a: Any) -> Any:
    """`a.T`, which `CheckTypes` allows only in `dot`: elsewhere it would change NumPy's layouts."""
    return (lambda a: a.T) if is_floats(a, 2) and a.layout == "C" else None


@by_types
def _dense(a: Any) -> Any:
    """Refuses an array with gaps, which `np.dot` and `@` treat in different ways."""
    return (lambda a: a) if a.layout != "A" else None


@inlined
def _require_many_entries(a: Any, b: Any) -> None:
    """`np.dot` takes an array of one entry for a number. Unlike `@`, it may then give -0."""
    if a.size == 1 or b.size == 1:
        raise HandBack


@inlined
def _inner_product(a: Any, b: Any) -> float:
    if len(a) != len(b) or a.strides[0] != BYTES or b.strides[0] != BYTES:
        raise HandBack
    return _dot_loop((a, b, 0.0), (1, len(a)), (0, 0, 0, BYTES, BYTES))


@inlined
def _matrix_product(a: Any, b: Any) -> Any:
    _require_many_entries(a, b)
    result = np.empty((len(a), b.shape[1]))
    if a.shape[1] != len(b) or not result.size:
        raise HandBack
    strides = 0, 0, 0, *a.strides, *b.strides, *result.strides
    _matmul_loop((a, b, result), (1, len(a), *b.shape), strides)
    return result


def _along_rows(reduce_row: Callable[..., Any]) -> Callable[..., Any]:
    """A function like `np.sum(a, axis, keepdims=...)`: of all entries, or along each row."""
    reduce_row = inlined(reduce_row)

    @inlined
    def each_row(a: Any) -> Any:
        results = np.empty(len(a))
        for i in range(len(a)):
            results[i] = reduce_row(a[i])
        return results

    @by_types
    def stand_in(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
        axis, keepdims = constant(axis), constant(keepdims)
        if is_floats(a, 1) and axis in (None, 0, -1) and keepdims is False:
            return lambda a, axis=None, keepdims=False: reduce_row(a)
        if not (is_floats(a, 2) and a.layout == "C"):
            return None
        if axis is None and keepdims is False:
            return lambda a, axis=None, keepdims=False: reduce_row(a.ravel())
        if axis not in (1, -1):
            return None
        if keepdims is True:
            return lambda a, axis=None, keepdims=False: each_row(a).reshape(len(a), 1)
        return (lambda a, axis=None, keepdims=False: each_row(a)) if keepdims is False else None

    return stand_in


def _row_sum(row: Any) -> float:
    if len(row) > _BUFFER:
        raise HandBack
    return _add_loop((row, 0.0), (len(row),), (0, row.strides[0], 0))


def _row_extreme(ufunc: Any) -> Callable[..., float]:
    loop = inner_loop(ufunc)

    def extreme(row: Any) -> float:
        if not len(row):
            raise HandBack
        return loop((row[1:], row[0]), (len(row) - 1,), (0, row.strides[0], 0))

    return extreme


def _row_variance(row: Any) -> float:
    deviations = row - row_means(row)
    return row_means(deviations * deviations)


row_sums = _along_rows(_row_sum)
row_means = _along_rows(lambda row: _row_sum(row) / len(row))
row_maxima = _along_rows(_row_extreme(np.maximum))
row_minima = _along_rows(_row_extreme(np.minimum))
row_variances = _along_rows(_row_variance)
row_deviations = _along_rows(lambda row: np.sqrt(row_variances(row)))
_row_middles = _along_rows(lambda row: row_means(row[(len(row) - 1) // 2 : len(row) // 2 + 1]))


@by_types
def cumulative_sums(a: Any, axis: Any = None) -> Any:
    """`np.cumsum`. Numba's starts from 0, and so loses the sign of a leading -0."""

    def of_all_entries(a: Any, axis: Any = None) -> Any:
        sums = a.flatten()
        _accumulate(sums)
        return sums

    def along_rows(a: Any, axis: Any = None) -> Any:
        sums = a.copy()
        for row in sums:
            _accumulate(row)
        return sums

    if not is_floats(a, 1, 2):
        return None
    if constant(axis) not in (None, -1, a.ndim - 1):
        return None
    return of_all_entries if constant(axis) is None or a.ndim == 1 else along_rows


@inlined
def _accumulate(row: Any) -> None:
    for k in range(1, len(row)):
        row[k] += row[k - 1]


@by_types
def row_medians(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
    """`np.median`. Adding 0 turns -0 into 0, as NumPy's mean does, so no sort hands back for it."""
    if not is_floats(a, 1, 2) or (a.ndim == 2 and constant(axis) is None):
        return None
    return lambda a, axis=None, keepdims=False: _row_middles(sort(a + 0), axis, keepdims)


@by_types
def row_norms(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    """`np.linalg.norm`, which takes an inner product unless it is given an axis or an order."""

    def along_axis(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
        return np.sqrt(row_sums(x * x, axis, keepdims))

    def of_order_1_or_inf(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
        if ord == 1:
            return row_sums(np.abs(x), axis, keepdims)
        if ord != np.inf:
            raise HandBack
        return row_maxima(np.abs(x), axis, keepdims)

    def of_all_entries(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
        entries = _dense(x).ravel()
        return np.sqrt(_inner_product(entries, entries))

    has_axis = constant(axis) is not None
    is_of_matrix = x.ndim > 1 and not has_axis and constant(ord) is not None
    if not is_floats(x, 1, 2) or is_of_matrix:
        return None
    if constant(ord) not in (None, 2):
        return of_order_1_or_inf
    if has_axis:
        return along_axis
    return of_all_entries if constant(keepdims) is False else None
