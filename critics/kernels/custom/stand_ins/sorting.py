"""Sorting a row by counting the entries below each, which is far quicker than Numba's quicksort."""

from collections.abc import Callable
from typing import Any

import numpy as np

from marlpe.critics.kernels.custom.inlining import by_types, inlined
from marlpe.critics.kernels.custom.stand_ins import HandBack
from marlpe.critics.kernels.custom.stand_ins.kinds import constant, is_floats

# Past these, NumPy sorts so much faster that the rule is best left to Python.
_LONGEST = 128  # entries in a row
_MOST_COMPARISONS = 2**17  # for all rows together


@inlined
def _ranks(row: Any) -> Any:
    if len(row) > _LONGEST:
        raise HandBack
    ranks = np.empty(len(row), np.uint64)
    for k in range(np.uint64(len(row))):
        if np.isnan(row[k]):
            raise HandBack
        n_below = 0
        for other in range(np.uint64(len(row))):
            n_below += row[other] < row[k]
        ranks[k] = n_below
    return ranks


@inlined
def _sort_row(row: Any, in_order: Any) -> None:
    in_order.fill(np.nan)
    for k, rank in enumerate(_ranks(row)):
        if in_order[rank] == 0 and np.signbit(in_order[rank]) != np.signbit(row[k]):
            raise HandBack  # NumPy's order of 0 and -0 depends on the processor
        in_order[rank] = row[k]
    for place in range(1, len(row)):
        if np.isnan(in_order[place]):  # equal entries have shared the first of their places
            in_order[place] = in_order[place - 1]


@inlined
def _order_row(row: Any, order: Any) -> None:
    """It hands back for a tie, whose order in NumPy depends on the processor."""
    order.fill(-1)
    for k, rank in enumerate(_ranks(row)):
        if order[rank] >= 0:
            raise HandBack
        order[rank] = k


def _along_last_axis(write_row: Callable[..., None], dtype: Any) -> Callable[..., Any]:
    def of_row(a: Any, axis: Any = -1) -> Any:
        result = np.empty(len(a), dtype)
        write_row(a, result)
        return result

    def of_rows(a: Any, axis: Any = -1) -> Any:
        if a.size * a.shape[1] > _MOST_COMPARISONS:
            raise HandBack
        results = np.empty(a.shape, dtype)
        for i in range(len(a)):
            write_row(a[i], results[i])
        return results

    @by_types
    def stand_in(a: Any, axis: Any = -1) -> Any:
        if is_floats(a, 1, 2) and constant(axis) in (-1, a.ndim - 1):
            return of_row if a.ndim == 1 else of_rows
        return None

    return stand_in


sort = _along_last_axis(_sort_row, np.float64)
argsort = _along_last_axis(_order_row, np.int64)
