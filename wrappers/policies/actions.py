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
    flat = np.hstack(mask).astype(np.int8)
    return tuple(np.split(flat, space.nvec.cumsum()[:-1]))


def as_range(space: spaces.Space[Any]) -> range:
    """The actions of a `Discrete` space. For any other space the range is empty."""
    if isinstance(space, spaces.Discrete):
        return range(int(space.start), int(space.start) + int(space.n))
    return range(0)


def checked_action(action: Any, space: spaces.Space[Any], mask: Any = None) -> Any:
    """A fresh copy of the action in the space's own form, since environments may write to it.

    Raises a `ValueError` that ends a sentence about the action.
    """
    if isinstance(space, spaces.Discrete):
        number = action if type(action) is int else _numbers(action, space, ()).item()
        if number % 1 or int(number) not in as_range(space):
            raise _outside(space)
        _require_allowed(int(number), int(space.start), mask)
        return int(number)
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        return _checked_array(action, space, mask)
    is_mapping = isinstance(action, Mapping)
    if isinstance(space, spaces.Dict) and is_mapping and set(action) == set(space):
        return {key: checked_action(action[key], part) for key, part in space.items()}
    is_sequence = isinstance(action, tuple | list | np.ndarray)
    if isinstance(space, spaces.Tuple) and is_sequence and len(action) == len(space):
        return tuple(map(checked_action, action, space.spaces))
    if not space.contains(action):
        raise _outside(space)
    return action


def _checked_array(action: Any, space: Any, mask: Any) -> Any:
    given = _numbers(action, space, space.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(space.dtype)
    was_rounded = array.dtype.kind != "f" and np.any(array != given)
    if was_rounded or not space.contains(array):
        raise _outside(space)
    if mask is not None and isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        for number, start, part in zip(array, space.start, split_mask(mask, space), strict=True):
            _require_allowed(number, start, part)
    return array


def _require_allowed(number: int, start: int, mask: Any) -> None:
    """A mask that allows nothing binds nothing, since the agent must still give an action."""
    if mask is not None and not mask[number - start] and np.any(mask):
        allowed = (np.flatnonzero(mask) + start).tolist()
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
