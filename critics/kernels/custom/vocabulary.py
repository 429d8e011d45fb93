"""What a compiled rule may call: functions that have no side effect, and give Python's bits."""

import math
import operator
from typing import Any

import numpy as np

from marlpe.critics.kernels.custom.entries import OWN_FUNCTIONS
from marlpe.critics.kernels.custom.inlining import inlined
from marlpe.critics.kernels.custom.stand_ins import arithmetic, assignments, clipping, rows, sorting

_IN_NUMPY = """
    abs add all any argmax argmin array asarray ceil column_stack concatenate copy copysign
    count_nonzero divide empty empty_like equal expand_dims fabs flip float64 floor full
    full_like greater greater_equal hstack isfinite isinf isnan less less_equal logical_and
    logical_not logical_or logical_xor maximum minimum multiply nan_to_num negative not_equal ones
    ones_like outer repeat reshape rint roll sqrt square stack subtract trunc vstack where
    zeros zeros_like
"""
_IN_MATH = "acos asin atan cos cosh exp expm1 fabs log log10 log1p log2 sin sinh sqrt tan tanh"
_BUILT_IN = bool, enumerate, len, max, min, range, zip
_EXACT_IN_MATH = math.copysign, math.isfinite, math.isinf, math.isnan
_TO_INTEGERS = int, round, math.ceil, math.floor
_METHODS = (
    "all any argmax argmin argsort clip copy cumsum dot max mean min repeat round std sum var"
)

_UFUNCS = [each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature]
_OF_FLOATS = [each for each in _UFUNCS if {"d->d", "dd->d"} & set(each.types)]
_AS_THEY_ARE = [*_BUILT_IN, *_EXACT_IN_MATH, *(getattr(np, name) for name in _IN_NUMPY.split())]
_OF_NUMBERS = [getattr(math, name) for name in _IN_MATH.split()]

_FOR_BOTH: dict[Any, Any] = {function: function for function in _AS_THEY_ARE} | {
    **{each: arithmetic.checked(each, math.inf) for each in _OF_NUMBERS},
    **{each: arithmetic.checked(each, arithmetic.LARGEST_INTEGER) for each in _TO_INTEGERS},
    float: np.float64,  # which Numba also takes in `astype`
    operator.pow: arithmetic.power,
    abs: np.abs,
    pow: arithmetic.power,
    math.pow: inlined(lambda base, exponent: arithmetic.power(float(base), float(exponent))),
    np.round: arithmetic.rounded,
    np.arange: inlined(lambda stop: np.arange(len(range(stop)))),  # of integers only
    np.clip: clipping.clip,
    np.sign: arithmetic.sign,
    np.cumsum: rows.cumulative_sums,
}

FOR_ENTRIES = _FOR_BOTH | OWN_FUNCTIONS
"""Each function of a user's rule, with what compiled code calls for it."""

FOR_ARRAYS = {
    **{each: arithmetic.by_loop(each) for each in _OF_FLOATS if each not in _FOR_BOTH},
    **_FOR_BOTH,
    operator.matmul: rows.dot,
    np.power: arithmetic.numpy_power,
    np.matmul: rows.dot,
    np.dot: rows.dot,
    np.sum: rows.row_sums,
    np.mean: rows.row_means,
    np.max: rows.row_maxima,
    np.min: rows.row_minima,
    np.var: rows.row_variances,
    np.std: rows.row_deviations,
    np.median: rows.row_medians,
    np.sort: sorting.sort,
    np.argsort: sorting.argsort,
    np.linalg.norm: rows.row_norms,
}
"""The same for a rule that is compiled for whole arrays."""

ATTRIBUTES = {"size", "time", "period", "shape", "ndim", "reshape", "astype", "fill"}
"""Those of `step` and of arrays that are left to Numba."""

METHODS = set(_METHODS.split())
"""Those of arrays that do the same as the function of `np`, which takes their place."""

JOINS = np.column_stack, np.concatenate, np.hstack, np.stack, np.vstack
"""Numba's versions of these take a tuple, and no list."""

IN_PLACE = {
    operator.iadd: assignments.in_place(operator.iadd, np.add),
    operator.isub: assignments.in_place(operator.isub, np.subtract),
    operator.imul: assignments.in_place(operator.imul, np.multiply),
    operator.itruediv: assignments.in_place(operator.itruediv, np.divide),
}
ON_FLOATS = {
    operator.floordiv: arithmetic.by_loop(np.floor_divide),
    operator.mod: arithmetic.by_loop(np.remainder),
}
"""Operators on arrays. Numba's differ from NumPy's for an infinity or a zero."""

ON_MASKS = {operator.add: operator.or_, operator.mul: operator.and_}
"""Within a longer expression, Numba's sum or product of two masks would be integers."""

CALLED_OPERATORS = {operator.pow, operator.matmul}
REFUSED_OPERATORS = {operator.ipow, operator.imatmul, operator.lshift, operator.ilshift}
