"""Arithmetic on numbers, and on each entry of an array."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from marlpe.critics.kernels.custom.inlining import by_types, inlined
from marlpe.critics.kernels.custom.numpy_loops import inner_loop
from marlpe.critics.kernels.custom.stand_ins import HandBack
from marlpe.critics.kernels.custom.stand_ins.kinds import (
    BYTES,
    constant,
    holds,
    is_floats,
    is_number,
)
from marlpe.critics.kernels.simd import call

LARGEST_INTEGER = 2.0**53  # up to which Python's integers act as Numba's do, in quotients too
_MOST_DECIMALS = 16
_MOST_TURNS = 10**6  # of a function's `while` loops, in one call


@inlined
def integer_product(a: int, b: int) -> int:
    if abs(float(a) * b) >= LARGEST_INTEGER:
        raise HandBack
    return a * b


@inlined
def count_turn(turns: int) -> int:
    if turns >= _MOST_TURNS:
        raise HandBack
    return turns + 1


def checked(function: Callable[..., Any], largest: float) -> Callable[..., Any]:
    """A function of a number, for which Python raises or gives an integer of any size."""

    @inlined
    def stand_in(x: Any) -> Any:
        result = function(x)
        if not (abs(x) < largest and math.isfinite(result)):
            raise HandBack
        return result

    return stand_in


@by_types
def power(base: Any, exponent: Any) -> Any:
    """`base ** exponent`."""

    def of_integers(base: Any, exponent: Any) -> Any:
        if exponent < 0 or abs(_pow(base, exponent)) >= LARGEST_INTEGER:
            raise HandBack
        return base**exponent

    def of_numbers(base: Any, exponent: Any) -> Any:
        result = _pow(base, exponent)
        if not math.isfinite(result):  # Python raises, or gives a complex number
            raise HandBack
        return result

    def of_array(base: Any, exponent: Any) -> Any:
        if exponent == 0.5:  # this and the next two are NumPy's short cuts
            return np.sqrt(base)
        if exponent == -1:
            return 1 / base
        return base * base if exponent == 2 else numpy_power(base, exponent)

    if isinstance(base, types.Integer) and isinstance(exponent, types.Integer):
        return of_numbers if getattr(exponent, "literal_value", 0) < 0 else of_integers
    if not is_number(exponent):
        return lambda base, exponent: numpy_power(base, exponent)
    if is_number(base):
        return of_numbers
    if constant(exponent) == 2:
        return lambda base, exponent: np.square(base)
    return of_array if is_floats(base, 1, 2) else None


@intrinsic
def _pow(typing: Any, base: Any, exponent: Any) -> Any:
    """C's `pow`, on fenced operands: or LLVM would make a product of it, which rounds otherwise."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fenced = [call(builder, "llvm.arithmetic.fence.f64", each.type, each) for each in values]
        return call(builder, "llvm.pow.f64", values[0].type, *fenced)

    return types.float64(types.float64, types.float64), emit


@cache
def by_loop(ufunc: Any) -> Callable[..., Any]:
    """A ufunc of one operand or two that gives floats, such as `np.exp` or `np.hypot`."""
    loop = inner_loop(ufunc)

    def of_array(x: Any) -> Any:
        result = _as_operand(x, x.shape)
        loop((result, result), (result.size,), (BYTES, BYTES))
        return result

    @by_types
    def of_one(x: Any) -> Any:
        if not _gives_floats(ufunc, x):
            return None
        return (lambda x: loop((float(x), 0.0), (1,), (BYTES, BYTES))) if is_number(x) else of_array

    @by_types
    def of_two(a: Any, b: Any) -> Any:
        def of_arrays(a: Any, b: Any) -> Any:
            result = np.empty(_common_shape(a, b))
            operands = _as_operand(a, result.shape), _as_operand(b, result.shape), result
            loop(operands, (result.size,), strides)
            return result

        strides = 0 if is_number(a) else BYTES, 0 if is_number(b) else BYTES, BYTES
        if not _gives_floats(ufunc, a, b):
            return None
        if is_number(a) and is_number(b):
            return lambda a, b: loop((float(a), float(b), 0.0), (1,), (0, 0, 0))
        return of_arrays

    return of_one if ufunc.nin == 1 else of_two


def _gives_floats(ufunc: Any, *kinds: Any) -> bool:
    """Whether the operands are numbers or arrays, for which NumPy takes its loop for float64."""
    if not all(is_number(kind) or getattr(kind, "ndim", 0) > 0 for kind in kinds):
        return False
    dtypes = (as_dtype(getattr(kind, "dtype", kind)) for kind in kinds)
    return set(ufunc.resolve_dtypes((*dtypes, None))) == {np.dtype(float)}


@by_types
def _common_shape(a: Any, b: Any) -> Any:
    """The shape to which two operands broadcast. At least one is an array."""
    if is_number(a) or is_number(b):
        return (lambda a, b: b.shape) if is_number(a) else (lambda a, b: a.shape)
    return lambda a, b: np.add(a, b).shape


@by_types
def _as_operand(x: Any, shape: Any) -> Any:
    """A number as a float, or a copy of an array as floats of this shape, in C order."""

    def of_array(x: Any, shape: Any) -> Any:
        if min(x.strides) < 0:  # on a reversed view NumPy takes other loops, which round otherwise
            raise HandBack
        return np.multiply(x, 1.0, np.empty(shape))

    return (lambda x, shape: float(x)) if is_number(x) else of_array


_power_by_loop = by_loop(np.power)


@by_types
def numpy_power(base: Any, exponent: Any) -> Any:
    """`np.power`."""

    def with_array_of_exponents(base: Any, exponent: Any) -> Any:
        if exponent.shape[-1] == 1:  # NumPy may or may not take its short cuts for one exponent
            raise HandBack
        return _power_by_loop(base, exponent)

    if is_number(exponent):
        return lambda base, exponent: _power_by_loop(base, exponent)
    return with_array_of_exponents


@by_types
def sign(x: Any) -> Any:
    """`np.sign`, which takes no flags and gives 0 for -0. Numba's would give -0."""
    return None if holds(x, types.Boolean) else lambda x: np.sign(x) + 0


@inlined
def rounded(a: Any, decimals: int = 0) -> Any:
    if not 0 <= decimals < _MOST_DECIMALS:
        raise HandBack
    scale = float(10**decimals)
    return np.rint(a * scale) / scale
