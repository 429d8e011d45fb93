"""Indexing, and changing an array in place."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from marlpe.critics.kernels.custom.inlining import by_types, inlined
from marlpe.critics.kernels.custom.stand_ins import HandBack
from marlpe.critics.kernels.custom.stand_ins.kinds import holds, is_floats, is_mask, is_number


@by_types
def safe_operand(target: Any, operand: Any) -> Any:
    """The right side of `+=` and the like. Numba minds neither its shape nor an overlap."""

    def of_arrays(target: Any, operand: Any) -> Any:
        for axis in range(1, operand.ndim + 1):
            if operand.shape[-axis] not in (1, target.shape[-axis]):
                raise HandBack
        if is_plain and not _may_overlap(target, operand):
            return operand
        return operand.copy()

    if isinstance(target, types.Array) and isinstance(operand, types.Array):
        is_plain = operand.layout == "C" and operand.mutable  # as its copy would be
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
    """Hand back for a mask of another length than its axis, which Numba would let pass."""

    def of_mask(array: Any, index: Any) -> None:
        if index.shape != array.shape[: index.ndim]:
            raise HandBack

    def of_row_and_mask(array: Any, index: Any) -> None:
        if index[1].shape != array.shape[1:]:
            raise HandBack

    if is_mask(index):
        return of_mask
    if isinstance(index, types.BaseTuple) and any(map(is_mask, index)):
        is_row = isinstance(index[0], types.Integer | types.SliceType)
        return of_row_and_mask if is_row and len(index) == 2 else None
    return lambda array, index: None


@by_types
def flat_target(array: Any, index: Any, value: Any) -> Any:
    """The array and the index of `array[index] = value`. Numba takes no mask with two axes."""

    def by_array(array: Any, index: Any, value: Any) -> Any:
        if _may_overlap(array, (index, value)):  # NumPy would copy them first
            raise HandBack
        return array, index

    def by_slices(array: Any, index: Any, value: Any) -> Any:
        part = array[index]
        if _may_overlap(part, value) and not _is_same(part, value):  # Numba misses some overlaps
            raise HandBack
        return array, index

    if holds(array, types.Integer) and holds(value, types.Float):  # NumPy may raise for NaN
        return None
    if is_mask(index) and index.ndim == 2 and is_floats(array, 2):
        is_possible = array.layout == "C" and is_number(value)
        return (lambda array, index, value: (array.ravel(), index.ravel())) if is_possible else None
    parts = index if isinstance(index, types.BaseTuple) else [index]
    if any(isinstance(part, types.Array) for part in parts):
        return by_array
    if isinstance(value, types.Array):
        return by_slices
    return lambda array, index, value: (array, index)


@by_types
def _is_same(a: Any, b: Any) -> Any:
    """Whether two views show the same entries, as in the assignment that ends `w[i] += x`."""
    if a.ndim != b.ndim:
        return lambda a, b: False
    return lambda a, b: (a.ctypes.data, a.shape, a.strides) == (b.ctypes.data, b.shape, b.strides)


@by_types
def _may_overlap(array: Any, other: Any) -> Any:
    """Whether the other is an array within the bounds of this one's memory, or has such an item."""

    def with_array(array: Any, other: Any) -> bool:
        (start, end), (other_start, other_end) = _bounds(array), _bounds(other)
        return start < other_end and other_start < end

    if isinstance(other, types.BaseTuple) and len(other):
        return lambda array, other: _may_overlap(array, other[0]) or _may_overlap(array, other[1:])
    if isinstance(other, types.Array) and other.mutable and other.dtype == array.dtype:
        return with_array
    return lambda array, other: False


@inlined
def _bounds(array: Any) -> tuple[Any, Any]:
    start = last = np.intp(array.ctypes.data)
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        if reach < 0:
            start += reach
        else:
            last += reach
    return start, last + array.itemsize
