"""A short way in for single time steps, which come millions of times."""

import math
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from marlpe._core.boxes import Box, boxed
from marlpe.critics.samples import NO_FLAGS, NO_RATIOS, Samples

_WORTH_COPYING = 2**12  # features. More take longer to copy than to check and box.


class _Reused(Samples):
    """Arrays that are filled again for each call, and so need boxing only once."""

    @cached_property
    def box(self) -> Box[Samples]:
        return boxed(Samples._make(self))


class OneStep:
    """Room for one time step. It takes only what is plainly right, and leaves errors to others."""

    def __init__(self, copies: tuple[int, ...], viewers: tuple[int, ...], n: int, d: int) -> None:
        lead, grid = (*copies, *viewers), (1, math.prod(copies), math.prod(viewers))
        self._shapes: Any = None
        if math.prod(lead) * d > _WORTH_COPYING:
            return
        self._shapes = (*lead, d), (*copies, n), (*lead, d)
        self._arrays = features, rewards, next_features = tuple(map(np.zeros, self._shapes))
        numbers = (
            features.reshape(*grid, d),
            rewards.reshape(1, -1, n),
            next_features.reshape(*grid, d),
        )

        def step(terminated: Any, truncated: Any) -> Samples:
            return _Reused(*numbers, terminated, truncated, NO_RATIOS)

        self._flags = np.zeros(lead, bool), np.zeros(lead, bool)
        self._flagged = step(*(flags.reshape(grid) for flags in self._flags))
        self._unflagged = step(NO_FLAGS, NO_FLAGS)
        self._flag_types = {type(None)} if lead else {type(None), bool, np.bool_}
        self._by_flags = {
            flags: step(*np.array(flags, bool).reshape(2, 1, 1, 1))
            if any(flags)
            else self._unflagged
            for flags in product((False, True), repeat=2)
        }

    def filled(
        self, features: Any, rewards: Any, next_features: Any, terminated: Any, truncated: Any
    ) -> Samples | None:
        """The three arrays and their flags as samples, which last until the next call."""
        if (features.shape, rewards.shape, next_features.shape) != self._shapes:
            return None
        if not features.dtype.kind == rewards.dtype.kind == next_features.dtype.kind == "f":
            return None
        first, second, third = self._arrays
        first[...], second[...], third[...] = features, rewards, next_features
        if terminated is None and truncated is None:
            return self._unflagged
        if type(terminated) in self._flag_types and type(truncated) in self._flag_types:
            return self._by_flags[bool(terminated), bool(truncated)]
        for room, given in zip(self._flags, (terminated, truncated), strict=True):
            is_plain = type(given) is np.ndarray and given.dtype == bool
            if not (given is None or (is_plain and given.shape == room.shape)):
                return None
            room[...] = False if given is None else given
        return self._flagged
