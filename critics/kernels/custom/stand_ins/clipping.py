"""Clipping. Where 0 meets -0, it takes the one that NumPy takes.

The `np.maximum` and `np.minimum` here are Numba's, which give their first operand for a tie.
"""

from typing import Any

import numpy as np
from numba import types

from marlpe.critics.kernels.custom.inlining import by_types, inlined
from marlpe.critics.kernels.custom.stand_ins import HandBack
from marlpe.critics.kernels.custom.stand_ins.kinds import constant


@by_types
def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    """`np.clip`. For a tie it gives `a` if both bounds are numbers, and otherwise the bound."""
    if constant(a_min) is None:
        return lambda a, a_min=None, a_max=None: np.minimum(a_max, a)
    if constant(a_max) is None:
        return lambda a, a_min=None, a_max=None: np.maximum(a_min, a)
    bounds = a_min, a_max
    if all(isinstance(bound, types.Number | types.Boolean) for bound in bounds):
        return _ties_to_value
    if any(isinstance(bound, types.Array) for bound in bounds):
        return _by_arrays
    return _ties_to_bound  # a bound is of entries, which stand for an array of the full shape


@inlined
def _ties_to_value(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    return np.minimum(np.maximum(a, a_min), a_max)


@inlined
def _ties_to_bound(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    return np.minimum(a_max, np.maximum(a_min, a))


def _by_arrays(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    """NumPy may or may not treat bounds that it broadcasts as numbers, so both ways must agree."""
    clipped = _ties_to_bound(a, a_min, a_max)
    has_zero_bound = not (np.all(a_min) and np.all(a_max))
    if has_zero_bound:
        other_way = _ties_to_value(a, a_min, a_max)
        if np.any(np.signbit(clipped) != np.signbit(other_way)):
            raise HandBack
    return clipped
