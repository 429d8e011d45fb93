"""Action masks: where environments put them, and what they allow in each kind of space."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlpe._core.arrays import as_array
from marlpe.wrappers.environments.mask_methods import OFFERED_MASK

_KEYS = (
    "action_mask",
    "action_masks",
    "legal_action_mask",
    "legal_actions_mask",
    "valid_action_mask",
    "valid_avail_actions_mask",
)
# These may hold a mask, a list of actions, or something else, such as the actions' embeddings.
_VAGUE_KEYS = (
    "avail_actions",
    "available_actions",
    "legal_actions",
    "legal_moves",
    "valid_actions",
)
_ALL_KEYS = frozenset((*_KEYS, *_VAGUE_KEYS, "mask"))
_PLAIN = frozenset((np.ndarray, int, np.int64, tuple))  # observations that have no keys
_ARRAY_SPACES = (spaces.MultiDiscrete, spaces.MultiBinary)
_LOG_OF_ZERO = -1e4  # or less, in a mask that is meant to be added to logits


def find_mask(observation: Any, info: Any, space: spaces.Space[Any] | None = None) -> Any:
    """One agent's action mask as the environment gives it, or `None`.

    The info comes first, since wrappers may have scaled the observation. Only with the action
    `space` can a mask be told under a key that also has other uses.
    """
    has_no_key = info is None or (type(info) is dict and _ALL_KEYS.isdisjoint(info))
    if has_no_key and type(observation) in _PLAIN:
        return None  # the usual case, in a fraction of the time
    holders = [holder for holder in (info, observation) if isinstance(holder, Mapping)]
    for key in _KEYS:
        for holder in holders:
            if key in holder and holder[key] is not None:
                return holder[key]
    for holder in holders:
        # A plain "mask" is for actions only in Tianshou's form, beside "obs".
        for key in (*_VAGUE_KEYS, "mask") if "obs" in holder else _VAGUE_KEYS:
            if key in holder and (mask := _vague_mask(key, holder[key], space)) is not None:
                return mask
    return None


def mask_for(observation: Any, info: Any, space: spaces.Space[Any], asks: bool) -> Any:
    """As `find_mask`. A policy that `asks` also gets one that is only offered through a method."""
    if asks and type(info) is dict and OFFERED_MASK in info:
        return info[OFFERED_MASK]
    return find_mask(observation, info, space)


def read_mask(mask: Any, space: spaces.Space[Any]) -> Any:
    """What a mask allows, in one form for each kind of space. `None` stands for everything.

    - `Discrete`: an array that is nonzero for each allowed action.
    - `MultiDiscrete` and `MultiBinary`: a list of those, one for each number of the action.
    - `Dict` and `Tuple`: a dict of what each part allows, by its key or its position.

    Raises a `ValueError` that ends a sentence about the mask.
    """
    if mask is None or isinstance(space, spaces.Box):
        return None
    if isinstance(space, spaces.Discrete):
        is_plain = type(mask) is np.ndarray and mask.itemsize == 1 and mask.shape == (space.n,)
        return mask if is_plain else _flags(_flat(mask), space)
    if isinstance(space, spaces.MultiBinary):
        return _read_bits(_flat(mask), space)
    if isinstance(space, spaces.MultiDiscrete):
        return _read_rows(mask, space)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _read_parts(mask, space)
    return mask  # in the form that the space's own `sample` takes


def flat_mask(mask: Any, space: spaces.Space[Any]) -> Any:
    """A mask as sb3-contrib takes it, with one flag for each choice, if the space has that form."""
    if mask is None or not isinstance(space, (spaces.Discrete, *_ARRAY_SPACES)):
        return mask
    allowed = read_mask(mask, space)
    flags = allowed if isinstance(space, spaces.Discrete) else np.concatenate(allowed)
    is_so_already = type(mask) is np.ndarray and np.array_equal(mask, flags)
    return mask if is_so_already else flags


def sample_allowed(space: spaces.Space[Any], allowed: Any) -> Any:
    """A uniform draw by the space's generator, among the actions that `read_mask` found."""
    if allowed is None:
        return space.sample()
    if isinstance(space, spaces.Discrete):
        return space.start + space.np_random.choice(choices(allowed))
    if isinstance(space, _ARRAY_SPACES):
        drawn = [space.np_random.choice(choices(flags)) for flags in allowed]
        return (np.reshape(drawn, space.shape) + getattr(space, "start", 0)).astype(space.dtype)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {key: sample_allowed(part, allowed[key]) for key, part in parts_of(space).items()}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    return space.sample(allowed)


def choices(flags: NDArray[Any]) -> NDArray[Any]:
    """The allowed positions. To allow none is to allow all, since the agent must still act."""
    (positions,) = flags.nonzero()
    return positions if len(positions) else np.arange(len(flags))


def parts_of(space: spaces.Dict | spaces.Tuple) -> dict[Any, spaces.Space[Any]]:
    """The spaces inside a space, by their keys or their positions."""
    return space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))


def _vague_mask(key: str, entry: Any, space: spaces.Space[Any] | None) -> Any:
    """The mask that an entry stands for, if it has a flag for each action or lists some."""
    if not isinstance(space, spaces.Discrete):
        return None
    try:
        numbers = as_array(key, list(entry) if isinstance(entry, set) else entry)
    except ValueError:
        return None
    actions = space.start + np.arange(space.n)
    has_flags = numbers.shape == actions.shape and np.isin(numbers, (0, 1)).all()
    is_whole = numbers.ndim == 1 and numbers.dtype.kind in "iu"
    is_list = key != "mask" and is_whole and np.isin(actions, numbers).sum() == len(numbers)
    # Of two actions, [0, 1] could be either. The "available" ones usually come as flags.
    if is_list and not (has_flags and "avail" in key):
        return np.isin(actions, numbers)
    return numbers if has_flags else None


def _read_bits(numbers: NDArray[Any], space: spaces.MultiBinary) -> list[NDArray[Any]]:
    """A mask with a pair of flags for each bit, for 0 and for 1, or with one number for each."""
    if len(numbers) != np.prod(space.shape):
        return list(_flags(numbers, space).reshape(-1, 2))
    if (numbers == 2).any():  # Gymnasium's form: 0 and 1 fix a bit, and 2 leaves it free
        return list(np.column_stack([numbers != 1, numbers != 0]))
    may_be_set = _as_flags(numbers)
    return list(np.column_stack([np.ones_like(may_be_set), may_be_set]))


def _read_rows(mask: Any, space: spaces.MultiDiscrete) -> list[NDArray[Any]]:
    rows = _rows(mask)
    flags = _flags(np.concatenate(rows), space)
    lengths = [len(row) for row in rows]
    ends = space.nvec.cumsum()
    if not set(np.cumsum(lengths)) <= set(ends):
        raise ValueError(f"has parts of the lengths {lengths!r:.100}, which do not fit {space}")
    return np.split(flags, ends[:-1])


def _read_parts(mask: Any, space: spaces.Dict | spaces.Tuple) -> dict[Any, Any]:
    parts = parts_of(space)
    if isinstance(mask, Mapping):
        if not set(mask.keys()) <= set(parts):
            raise ValueError(f"has the keys {list(mask.keys())}: expected some of {list(parts)}")
        masks = {key: mask.get(key, None) for key in parts}
    elif _is_nested(mask) and len(mask) == len(parts):
        masks = dict(zip(parts, mask, strict=True))
    else:  # the flags of all parts in one row
        ends = np.cumsum([_n_flags(part) for part in parts.values()])
        pieces = np.split(_flags(_flat(mask), space), ends[:-1])
        masks = dict(zip(parts, pieces, strict=True))
    return {key: read_mask(masks[key], part) for key, part in parts.items()}


def _n_flags(space: spaces.Space[Any]) -> int:
    """The length of a mask that has one flag for each choice."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    if isinstance(space, spaces.MultiBinary):
        return 2 * int(np.prod(space.shape))
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_n_flags, parts_of(space).values()))
    return 0


def _flags(numbers: NDArray[Any], space: spaces.Space[Any]) -> NDArray[np.bool_]:
    if len(numbers) != _n_flags(space):
        raise ValueError(f"has {len(numbers)} entries: expected {_n_flags(space)} for {space}")
    return _as_flags(numbers)


def _as_flags(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    if (numbers >= 0).all():
        return numbers > 0
    if ((numbers == 0) | (numbers <= _LOG_OF_ZERO)).all():
        return numbers == 0
    raise ValueError(
        f"is {numbers.tolist()!r:.100}: expected 1 for an allowed action and 0 for a forbidden one"
    )


def _flat(mask: Any) -> NDArray[Any]:
    return mask.ravel() if _is_numeric(mask) else np.concatenate(_rows(mask))


def _is_numeric(mask: Any) -> bool:
    return type(mask) is np.ndarray and mask.dtype.kind in "biuf"


def _rows(mask: Any) -> list[NDArray[Any]]:
    """The innermost rows of a mask, which may differ in length."""
    if _is_nested(mask):
        return [row for part in mask for row in _rows(part)]
    try:
        return [as_array("mask", mask).ravel()]
    except ValueError:
        raise ValueError(f"is {mask!r:.100}: expected an array of flags") from None


def _is_nested(mask: Any) -> bool:
    """Whether the entries of a mask are masks themselves."""
    if isinstance(mask, tuple | list):
        return len(mask) > 0 and not np.isscalar(mask[0]) and getattr(mask[0], "ndim", 1) > 0
    if isinstance(mask, np.ndarray) and mask.dtype == object:
        return _is_nested(mask.tolist())
    return getattr(mask, "ndim", 0) > 1
