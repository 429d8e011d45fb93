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


def split_mask(mask: Any, space: spaces.Space[Any]) -> Any:
    """A mask as `space.sample` takes it. That of a `MultiDiscrete` may come as one flat array."""
    if mask is None or not (isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1):
        return mask
    return tuple(np.split(np.hstack(mask).astype(np.int8), space.nvec.cumsum()[:-1]))


def checked(action: Any, space: spaces.Space[Any], mask: Any = None) -> Any:
    """A fresh copy of the action in the space's own form, since environments may write to it.

    Raises a `ValueError` that ends a sentence about the action.
    """
    if isinstance(space, spaces.Discrete):
        number = action if type(action) is int else _numbers(action, space, ()).item()
        start = int(space.start)
        if number % 1 or not start <= number < start + int(space.n):
            raise _outside(space)
        _require_allowed(int(number), start, mask)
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
    if mask is not None and isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        for number, start, part in zip(action, space.start, split_mask(mask, space), strict=True):
            _require_allowed(number, start, part)
    return action


def _require_allowed(number: int, start: int, mask: Any) -> None:
    if mask is not None and not mask[number - start] and np.any(mask):
        allowed = (np.flatnonzero(mask) + start).tolist()
        raise ValueError(f"which its action mask forbids: expected one of {allowed!r:.200}")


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
