"""What a compiled rule may call: functions that have no side effect, and give Python's bits."""

import math
import operator
from typing import Any

import numpy as np

from marlpe.critics.kernels.custom import stand_ins
from marlpe.critics.kernels.custom.entries import OWN_FUNCTIONS
from marlpe.critics.kernels.custom.inlining import inlined

_IN_NUMPY = """
    abs add all any argmax argmin array asarray ceil copy count_nonzero divide empty
    empty_like expand_dims fabs float64 floor full full_like isfinite isnan logical_and logical_not
    logical_or maximum minimum multiply nan_to_num negative ones ones_like repeat reshape rint sign
    sort sqrt square subtract trunc where zeros zeros_like
"""
_IN_MATH = "atan cos exp expm1 log log10 log1p log2 sin sqrt tanh"
_BUILT_IN = bool, enumerate, len, max, min, range, zip, math.isfinite
_TO_INTEGERS = int, round, math.ceil, math.floor
_METHODS = "all any argmax argmin clip copy dot max mean min repeat round sum"
_BY_LOOP = "arcsinh arctan arctanh cbrt cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh tanh"

_AS_THEY_ARE = [*_BUILT_IN, *(getattr(np, name) for name in _IN_NUMPY.split())]
_OF_NUMBERS = [getattr(math, name) for name in _IN_MATH.split()]

_FOR_BOTH: dict[Any, Any] = {function: function for function in _AS_THEY_ARE} | {
    **{each: stand_ins.checked(each, math.inf) for each in _OF_NUMBERS},
    **{each: stand_ins.checked(each, stand_ins.LARGEST_INTEGER) for each in _TO_INTEGERS},
    float: np.float64,  # which Numba also takes in `astype`
    operator.pow: stand_ins.power,
    abs: np.abs,
    pow: stand_ins.power,
    math.pow: inlined(lambda base, exponent: stand_ins.power(float(base), float(exponent))),
    np.round: stand_ins.rounded,
    np.arange: inlined(lambda stop: np.arange(len(range(stop)))),  # of integers only
    np.clip: stand_ins.clip,
}

FOR_ENTRIES = _FOR_BOTH | OWN_FUNCTIONS
"""Each function of a user's rule, with what compiled code calls for it."""

FOR_ARRAYS = _FOR_BOTH | {
    operator.matmul: stand_ins.dot,
    np.power: stand_ins.numpy_power,
    np.dot: stand_ins.dot,
    np.sum: stand_ins.row_sums,
    np.mean: stand_ins.row_means,
    np.max: stand_ins.row_maxima,
    np.min: stand_ins.row_minima,
    np.linalg.norm: stand_ins.row_norms,
    **{getattr(np, name): stand_ins.by_loop(getattr(np, name)) for name in _BY_LOOP.split()},
}
"""The same for a rule that is compiled for whole arrays."""

ATTRIBUTES = {"size", "time", "period", "shape", "ndim", "reshape", "astype", "fill"}
"""Those of `step` and of arrays that are left to Numba."""

METHODS = set(_METHODS.split())
"""Those of arrays that do the same as the function of `np`, which takes their place."""

IN_PLACE = {
    operator.iadd: stand_ins.in_place(operator.iadd, np.add),
    operator.isub: stand_ins.in_place(operator.isub, np.subtract),
    operator.imul: stand_ins.in_place(operator.imul, np.multiply),
    operator.itruediv: stand_ins.in_place(operator.itruediv, np.divide),
}
CALLED_OPERATORS = {operator.pow, operator.matmul}
REFUSED_OPERATORS = {operator.ipow, operator.imatmul, operator.lshift, operator.ilshift}
