"""Indexing, and changing an array in place."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from marlpe.critics.kernels.custom.inlining import by_types
from marlpe.critics.kernels.custom.stand_ins.kinds import (
    is_floats,
    is_mask,
    is_number,
)


@by_types
def safe_operand(target: Any, operand: Any) -> Any:
    """The right side of `+=` and the like. Numba minds neither its shape nor an overlap."""

    def of_arrays(target: Any, operand: Any) -> Any:
        for axis in range(1, operand.ndim + 1):
            if operand.shape[-axis] not in (1, target.shape[-axis]):
                raise ValueError
        if are_plain:
            start, other_start = np.intp(target.ctypes.data), np.intp(operand.ctypes.data)
            if start + target.nbytes <= other_start or other_start + operand.nbytes <= start:
                return operand
        return operand.copy()

    if isinstance(target, types.Array) and isinstance(operand, types.Array):
        are_plain = target.layout == operand.layout == "C" and operand.mutable
        return of_arrays if operand.ndim <= target.ndim else None
    return lambda target, operand: operand


def in_place(operation: Callable[..., Any], ufunc: Any) -> Callable[..., Any]:
    """`+=` or the like, on floats in C order. Numba's loop would take one entry at a time."""

    def with_number(target: Any, operand: Any) -> Any:
        for k in range(np.uint64(target.size)):
            target.flat[k] = ufunc(target.flat[k], operand)
        return target

    def with_array(target: Any, operand: Any) -> Any:
        if operand.size != target.size:
            return operation(target, operand)
        for k in range(np.uint64(target.size)):
            target.flat[k] = ufunc(target.flat[k], operand.flat[k])
        return target

    return by_types(
        lambda target, operand: with_array if isinstance(operand, types.Array) else with_number
    )


@by_types
def require_fitting(array: Any, index: Any) -> Any:
    """Raise for a mask of another length than its axis, which Numba would let pass."""

    def of_mask(array: Any, index: Any) -> None:
        if index.shape != array.shape[: index.ndim]:
            raise IndexError

    def of_row_and_mask(array: Any, index: Any) -> None:
        if index[1].shape != array.shape[1:]:
            raise IndexError

    if is_mask(index):
        return of_mask
    if isinstance(index, types.BaseTuple) and any(map(is_mask, index)):
        is_row = isinstance(index[0], types.Integer | types.SliceType)
        return of_row_and_mask if is_row and len(index) == 2 else None
    return lambda array, index: None


@by_types
def flat_target(array: Any, index: Any, value: Any) -> Any:
    """The array and the index of `array[index] = value`. Numba takes no mask with two axes."""
    if is_mask(index) and index.ndim == 2 and is_floats(array, 2):
        is_possible = array.layout == "C" and is_number(value)
        return (lambda array, index, value: (array.ravel(), index.ravel())) if is_possible else None
    return lambda array, index, value: (array, index)
