"""Questions about the Numba types of a stand-in's arguments."""

from typing import Any

from numba import types

BYTES = 8  # of a float


def is_floats(kind: Any, *dimensions: int) -> bool:
    return _is_array(kind, types.float64) and kind.ndim in dimensions


def is_mask(kind: Any) -> bool:
    return _is_array(kind, types.boolean)


def is_number(kind: Any) -> bool:
    return isinstance(kind, types.Float | types.Integer)


def holds(kind: Any, number: Any) -> bool:
    """Whether it is this kind of number, or an array of such."""
    return isinstance(getattr(kind, "dtype", kind), number)


def constant(kind: Any) -> Any:
    """The value of an argument that is written out or left out. Of any other, its type."""
    if isinstance(kind, types.Omitted):
        return kind.value
    return None if kind == types.none else getattr(kind, "literal_value", kind)


def _is_array(kind: Any, dtype: Any) -> bool:
    return isinstance(kind, types.Array) and kind.dtype == dtype
