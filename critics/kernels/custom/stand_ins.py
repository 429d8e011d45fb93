"""What a compiled rule calls where Numba's own function would not give Python's or NumPy's bits.

One that raises hands the whole `update` back to Python.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from marlpe.critics.kernels.custom.inlining import by_types, inlined
from marlpe.critics.kernels.custom.numpy_loops import inner_loop
from marlpe.critics.kernels.simd import call

LARGEST_INTEGER = 2.0**53  # up to which Python's integers act as Numba's do, in quotients too
_MOST_DECIMALS = 16
_BYTES = 8  # of a float
_MOST_TURNS = 10**6  # of a function's `while` loops, in one call
_BUFFER = 8192  # some versions of NumPy sum a longer row in pieces
_add_loop, _dot_loop, _power_loop = map(inner_loop, (np.add, np.vecdot, np.power))


@inlined
def integer_product(a: int, b: int) -> int:
    if abs(float(a) * b) >= LARGEST_INTEGER:
        raise OverflowError
    return a * b


@inlined
def count_turn(turns: int) -> int:
    if turns >= _MOST_TURNS:
        raise TimeoutError
    return turns + 1


def checked(function: Callable[..., Any], largest: float) -> Callable[..., Any]:
    """A function of a number, for which Python raises or gives an integer of any size."""

    @inlined
    def stand_in(x: Any) -> Any:
        result = function(x)
        if not (abs(x) < largest and math.isfinite(result)):
            raise OverflowError
        return result

    return stand_in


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
def power(base: Any, exponent: Any) -> Any:
    """`base ** exponent`."""

    def of_integers(base: Any, exponent: Any) -> Any:
        if exponent < 0 or abs(_pow(base, exponent)) >= LARGEST_INTEGER:
            raise OverflowError
        return base**exponent

    def of_numbers(base: Any, exponent: Any) -> Any:
        result = _pow(base, exponent)
        if not math.isfinite(result):  # Python raises, or gives a complex number
            raise OverflowError
        return result

    def of_array(base: Any, exponent: Any) -> Any:
        if exponent == 0.5:  # this and the next two are NumPy's short cuts
            return np.sqrt(base)
        if exponent == -1:
            return 1 / base
        return base * base if exponent == 2 else numpy_power(base, exponent)

    if isinstance(base, types.Integer) and isinstance(exponent, types.Integer):
        return of_numbers if getattr(exponent, "literal_value", 0) < 0 else of_integers
    if _is_number(base):
        return of_numbers if _is_number(exponent) else None
    if _constant(exponent) == 2:
        return lambda base, exponent: np.square(base)
    return of_array if _is_floats(base, 1, 2) and _is_number(exponent) else None


@by_types
def numpy_power(base: Any, exponent: Any) -> Any:
    """`np.power`, of floats to one exponent."""

    def of_array(base: Any, exponent: Any) -> Any:
        result = base.copy()
        _power_loop((result, float(exponent), result), (result.size,), (_BYTES, 0, _BYTES))
        return result

    if not _is_number(exponent):
        return None
    if isinstance(base, types.Float):
        return lambda base, exponent: _power_loop((base, float(exponent), 0.0), (1,), (0, 0, 0))
    return of_array if _is_floats(base, 1, 2) else None


@intrinsic
def _pow(typing: Any, base: Any, exponent: Any) -> Any:
    """C's `pow`, on fenced operands: or LLVM would make a product of it, which rounds otherwise."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fenced = [call(builder, "llvm.arithmetic.fence.f64", each.type, each) for each in values]
        return call(builder, "llvm.pow.f64", values[0].type, *fenced)

    return types.float64(types.float64, types.float64), emit


@cache
def by_loop(ufunc: Any) -> Callable[..., Any]:
    """A ufunc of one operand, such as `np.exp`."""
    loop = inner_loop(ufunc)

    def of_array(x: Any) -> Any:
        result = x.copy()
        loop((result, result), (result.size,), (_BYTES, _BYTES))
        return result

    @by_types
    def stand_in(x: Any) -> Any:
        if _is_number(x):
            return lambda x: loop((float(x), 0.0), (1,), (_BYTES, _BYTES))
        return of_array if _is_floats(x, 1, 2) else None

    return stand_in


@by_types
def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    if _constant(a_min) is None:
        return lambda a, a_min=None, a_max=None: np.minimum(a, a_max)
    if _constant(a_max) is None:
        return lambda a, a_min=None, a_max=None: np.maximum(a, a_min)
    return lambda a, a_min=None, a_max=None: np.minimum(np.maximum(a, a_min), a_max)


@inlined
def rounded(a: Any, decimals: int = 0) -> Any:
    if not 0 <= decimals < _MOST_DECIMALS:
        raise ValueError
    scale = float(10**decimals)
    return np.rint(a * scale) / scale


@by_types
def dot(a: Any, b: Any) -> Any:
    """The inner product of two rows."""

    def of_rows(a: Any, b: Any) -> Any:
        if len(a) != len(b) or a.strides[0] != _BYTES or b.strides[0] != _BYTES:
            raise ValueError
        return _dot_loop((a, b, 0.0), (1, len(a)), (0, 0, 0, _BYTES, _BYTES))

    return of_rows if _is_floats(a, 1) and _is_floats(b, 1) else None


def _along_rows(reduce_row: Callable[..., Any]) -> Callable[..., Any]:
    """A function like `np.sum(a, axis, keepdims=...)`: of one row, or along each of an array's."""
    reduce_row = inlined(reduce_row)

    @inlined
    def each_row(a: Any) -> Any:
        results = np.empty(len(a))
        for i in range(len(a)):
            results[i] = reduce_row(a[i])
        return results

    @by_types
    def stand_in(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
        axis, keepdims = _constant(axis), _constant(keepdims)
        if _is_floats(a, 1) and axis in (None, 0, -1) and keepdims is False:
            return lambda a, axis=None, keepdims=False: reduce_row(a)
        if not (_is_floats(a, 2) and a.layout == "C" and axis in (1, -1)):
            return None
        if keepdims is True:
            return lambda a, axis=None, keepdims=False: each_row(a).reshape(len(a), 1)
        return (lambda a, axis=None, keepdims=False: each_row(a)) if keepdims is False else None

    return stand_in


def _row_sum(row: Any) -> float:
    if len(row) > _BUFFER:
        raise ValueError
    return _add_loop((row, 0.0), (len(row),), (0, row.strides[0], 0))


row_sums = _along_rows(_row_sum)
row_means = _along_rows(lambda row: _row_sum(row) / len(row))
row_maxima = _along_rows(lambda row: row.max())
row_minima = _along_rows(lambda row: row.min())


@by_types
def row_norms(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    """`np.linalg.norm`, which takes an inner product unless it is given an axis."""
    if _constant(ord) not in (None, 2):
        return None
    if _constant(axis) is None and _constant(keepdims) is False:
        return lambda x, ord=None, axis=None, keepdims=False: np.sqrt(dot(x, x))
    return lambda x, ord=None, axis=None, keepdims=False: np.sqrt(row_sums(x * x, axis, keepdims))


def _is_floats(kind: Any, *dimensions: int) -> bool:
    is_array = isinstance(kind, types.Array) and kind.dtype == types.float64
    return is_array and kind.ndim in dimensions


def _is_number(kind: Any) -> bool:
    return isinstance(kind, types.Float | types.Integer)


def _constant(kind: Any) -> Any:
    """The value of an argument that is written out or left out. Of any other, its type."""
    if isinstance(kind, types.Omitted):
        return kind.value
    return None if kind == types.none else getattr(kind, "literal_value", kind)
