"""Clipping. Where 0 meets -0, it takes the one that NumPy takes.

The `np.maximum` and `np.minimum` here are Numba's, which give their first operand for a tie.
"""

from typing import Any

import numpy as np
from numba import types

from marlpe.critics.kernels.custom.inlining import by_types
from marlpe.critics.kernels.custom.stand_ins import HandBack
from marlpe.critics.kernels.custom.stand_ins.kinds import constant


@by_types
def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    """`np.clip`. For a tie it gives `a` if both bounds are numbers, and otherwise the bound."""

    def by_numbers(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
        return np.minimum(np.maximum(a, a_min), a_max)

    def by_entries(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
        return np.minimum(a_max, np.maximum(a_min, a))

    def by_arrays(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
        clipped = np.minimum(a_max, np.maximum(a_min, a))
        if not (np.all(a_min) and np.all(a_max)):
            as_by_numbers = np.minimum(np.maximum(a, a_min), a_max)
            if np.any(np.signbit(clipped) != np.signbit(as_by_numbers)):
                raise HandBack  # NumPy may or may not treat bounds that it broadcasts as numbers
        return clipped

    if constant(a_min) is None:
        return lambda a, a_min=None, a_max=None: np.minimum(a_max, a)
    if constant(a_max) is None:
        return lambda a, a_min=None, a_max=None: np.maximum(a_min, a)
    if all(isinstance(bound, types.Number | types.Boolean) for bound in (a_min, a_max)):
        return by_numbers
    has_array = isinstance(a_min, types.Array) or isinstance(a_max, types.Array)
    return by_arrays if has_array else by_entries
