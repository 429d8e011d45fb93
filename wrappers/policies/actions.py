"""Actions, checked before an environment sees them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlpe._core.arrays import as_array
from marlpe.wrappers.policies.masks import choices, parts_of

# The relative error of a few operations in single precision, and in the half precisions.
_ROUNDING = 1e-6
_COARSE_ROUNDING = {"float16": 2e-3, "torch.float16": 2e-3, "torch.bfloat16": 1.6e-2}
_WIDEST = 1e4  # a bound beyond this stands for infinity, and tells nothing of the actions' size


def as_range(space: spaces.Space[Any]) -> range:
    """The actions of a `Discrete` space. For any other space the range is empty."""
    if isinstance(space, spaces.Discrete):
        return range(int(space.start), int(space.start) + int(space.n))
    return range(0)


def rounding_of(numbers: Any) -> float:
    """The relative error that computing these numbers in their precision may have left."""
    return _COARSE_ROUNDING.get(str(getattr(numbers, "dtype", "")), _ROUNDING)


def checked_action(
    action: Any, space: spaces.Space[Any], allowed: Any = None, rounding: float = 0.0
) -> Any:
    """A fresh copy of the action in the space's own form, since environments may write to it.

    Raises a `ValueError` that ends a sentence about the action.

    Args:
        allowed: what `read_mask` made of the mask.
        rounding: the action's relative error, if its dtype no longer tells it.
    """
    if type(space) is spaces.Box and _is_member(action, space):
        return action.copy()  # the usual case, in a fraction of the time
    if isinstance(space, spaces.Discrete):
        number = action if type(action) is int else _numbers(action, space, ()).item()
        if number % 1 or int(number) not in as_range(space):
            raise _outside(space)
        _require_allowed(int(number), int(space.start), allowed)
        return int(number)
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        return _checked_array(action, space, allowed, rounding)
    is_mapping = isinstance(action, Mapping)
    if isinstance(space, spaces.Dict) and is_mapping and set(action) == set(space):
        return _checked_parts(action, space, allowed or {})
    is_sequence = isinstance(action, tuple | list | np.ndarray)
    if isinstance(space, spaces.Tuple) and is_sequence and len(action) == len(space):
        return tuple(_checked_parts(action, space, allowed or {}).values())
    if not space.contains(action):
        raise _outside(space)
    return action


def is_inside(actions: NDArray[Any], space: Any) -> Any:
    """For each number in many actions of a `Discrete` or `Box` space, whether it is valid."""
    if isinstance(space, spaces.Discrete):
        inside = (actions >= space.start) & (actions < space.start + space.n)
    else:
        inside = (actions >= space.low) & (actions <= space.high)
    if actions.dtype.kind == "f" and space.dtype.kind != "f":
        inside &= actions == actions.round()
    return inside


def _is_member(action: Any, space: spaces.Box) -> bool:
    """Whether an action is in the space, and in its own form."""
    if type(action) is not np.ndarray or action.dtype != space.dtype or action.shape != space.shape:
        return False
    return bool(np.count_nonzero((space.low <= action) & (action <= space.high)) == action.size)


def _checked_parts(action: Any, space: Any, allowed: dict[Any, Any]) -> dict[Any, Any]:
    parts = parts_of(space).items()
    return {key: checked_action(action[key], part, allowed.get(key)) for key, part in parts}


def _checked_array(action: Any, space: Any, allowed: Any, rounding: float) -> Any:
    given = _numbers(action, space, space.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(space.dtype)
    is_continuous = array.dtype.kind == "f"
    if not is_continuous and np.any(array != given):
        raise _outside(space)
    if not space.contains(array):
        rounding = max(rounding, rounding_of(action), rounding_of(array))
        if not (is_continuous and _is_nearly_inside(array, space, rounding)):
            raise _outside(space)
        np.clip(array, space.low, space.high, out=array)
    if allowed is not None:
        starts = np.broadcast_to(getattr(space, "start", 0), space.shape)
        for number, start, flags in zip(array.flat, starts.flat, allowed, strict=True):
            _require_allowed(int(number), int(start), flags)
    return array


def _is_nearly_inside(array: NDArray[Any], space: spaces.Box, rounding: float) -> bool:
    """Whether rounding, as in scaling an action to the bounds, explains all that lies outside."""
    bounds = np.array([space.low, space.high], dtype=float)
    sizes = np.abs(bounds)
    other_sizes = np.where(sizes <= _WIDEST, sizes, 1.0)[::-1]
    low_slack, high_slack = rounding * np.maximum(sizes, other_sizes)
    return bool(np.all((array >= bounds[0] - low_slack) & (array <= bounds[1] + high_slack)))


def _require_allowed(number: int, start: int, flags: Any) -> None:
    if flags is not None and not flags[number - start] and flags.any():
        allowed = (choices(flags) + start).tolist()
        raise ValueError(f"which its action mask forbids: expected one of {allowed!r:.200}")


def _numbers(action: Any, space: spaces.Space[Any], shape: tuple[int, ...]) -> Any:
    """The action as an array of this shape. Axes of length 1 may be added or left out."""
    try:
        array = as_array("action", action)
    except ValueError:
        raise _outside(space) from None
    if array.squeeze().shape != tuple(length for length in shape if length != 1):
        raise _outside(space)
    return array.reshape(shape)


def _outside(space: spaces.Space[Any]) -> ValueError:
    return ValueError(f"which is outside its action space {space}")
