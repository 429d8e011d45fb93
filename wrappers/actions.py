"""Actions and their masks, checked before an environment sees them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from marlpe._core.arrays import as_array


def find_mask(observation: Any, info: Any) -> Any:
    """One agent's action mask, which environments put in the observation, the info or both."""
    if isinstance(observation, dict) and "action_mask" in observation:
        return observation["action_mask"]
    return info.get("action_mask") if isinstance(info, dict) else None


def checked(action: Any, space: spaces.Space[Any], mask: Any = None) -> Any:
    """A fresh copy of the action in the space's own form, since environments may write to it.

    Raises a `ValueError` that ends a sentence about the action.
    """
    if isinstance(space, spaces.Discrete):
        number = action if type(action) is int else _numbers(action, space, ()).item()
        if not 0 <= (place := number - int(space.start)) < space.n or place % 1:
            raise _outside(space)
        if mask is not None and not mask[int(place)] and np.any(mask):
            allowed = (np.flatnonzero(mask) + space.start).tolist()
            raise ValueError(f"which its action mask forbids: expected one of {allowed!r:.200}")
        return int(number)
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        given = _numbers(action, space, space.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            action = given.astype(space.dtype)
        if action.dtype.kind != "f" and np.any(action != given):
            raise _outside(space)
    elif (
        isinstance(space, spaces.Dict) and isinstance(action, Mapping) and set(action) == set(space)
    ):
        return {key: checked(action[key], part) for key, part in space.items()}
    elif (
        isinstance(space, spaces.Tuple)
        and isinstance(action, tuple | list | np.ndarray)
        and len(action) == len(space)
    ):
        return tuple(map(checked, action, space.spaces))
    if not space.contains(action):
        raise _outside(space)
    return action


def _numbers(action: Any, space: spaces.Space[Any], shape: tuple[int, ...]) -> Any:
    try:
        array = as_array("action", action)
    except ValueError:
        raise _outside(space) from None
    if array.squeeze().shape != tuple(length for length in shape if length != 1):
        raise _outside(space)
    return array.reshape(shape)


def _outside(space: spaces.Space[Any]) -> ValueError:
    return ValueError(f"which is outside its action space {space}")
