"""A short way in for single time steps, which come millions of times."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from marlpe._core.arrays import LARGEST
from marlpe.critics.boxes import Box, boxed
from marlpe.critics.rules.samples import NO_FLAGS, NO_RATIOS, Samples

WORTH_COPYING = 2**13  # numbers in an array. More take longer to copy than to check and box.


class _Reused(Samples):
    """Arrays that are filled again for each call, and so need boxing only once."""

    @cached_property
    def box(self) -> Box[Samples]:
        return boxed(Samples._make(self))


class SingleStep:
    """Room for one time step. It takes only what is plainly right, and leaves errors to others.

    Args:
        copies: (B,), or () without copies.
        viewers: (N,) in the own view, or () in the shared view.
    """

    def __init__(self, copies: tuple[int, ...], viewers: tuple[int, ...], n: int, d: int) -> None:
        lead = (*copies, *viewers)
        self._shapes: Any = None
        if max(math.prod(lead) * d, math.prod(copies) * n) > WORTH_COPYING:
            return
        self._shapes = (*lead, d), (*copies, n), (*lead, d)
        self._scalar_flags = {type(None)} if lead else {type(None), bool, np.bool_}
        self._takes_a_ratio = not copies

        # These have the caller's shapes, and the samples are views of them.
        grid = 1, math.prod(copies), math.prod(viewers)  # (T, B, V)
        self._arrays = tuple(map(np.zeros, self._shapes))
        self._flags = np.zeros(lead, bool), np.zeros(lead, bool)
        self._ratio = np.zeros(grid)
        phi, rewards, next_phi = self._arrays
        numbers = phi.reshape(*grid, d), rewards.reshape(1, -1, n), next_phi.reshape(*grid, d)
        flags = [each.reshape(grid) for each in self._flags]
        self._plain = _Reused._make([*numbers, NO_FLAGS, NO_FLAGS, NO_RATIOS])
        self._flagged = _Reused._make([*numbers, *flags, NO_RATIOS])
        self._weighted = _Reused._make([*numbers, NO_FLAGS, NO_FLAGS, self._ratio])
        self._with_both = _Reused._make([*numbers, *flags, self._ratio])

    @staticmethod
    def holds(samples: Samples) -> bool:
        """Whether these samples came from `fill`."""
        return type(samples) is _Reused

    def fill(
        self,
        features: Any,
        rewards: Any,
        next_features: Any,
        terminated: Any,
        truncated: Any,
        ratio: Any,
    ) -> Samples | None:
        """The arguments as samples, which last until the next call; or `None` if in doubt."""
        if (features.shape, rewards.shape, next_features.shape) != self._shapes:
            return None
        if not features.dtype.kind == rewards.dtype.kind == next_features.dtype.kind == "f":
            return None
        our_features, our_rewards, our_next_features = self._arrays
        our_features[...] = features
        our_rewards[...] = rewards
        our_next_features[...] = next_features
        if terminated is truncated is ratio is None:
            return self._plain
        scalar = self._scalar_flags
        are_scalar = type(terminated) in scalar and type(truncated) in scalar
        has_flags = not are_scalar or terminated or truncated
        if has_flags and not self._fill_flags(terminated, truncated):
            return None
        if ratio is None:
            return self._flagged if has_flags else self._plain
        if not (self._takes_a_ratio and isinstance(ratio, float) and 0 <= ratio < LARGEST):
            return None
        self._ratio.fill(ratio)
        return self._with_both if has_flags else self._weighted

    def _fill_flags(self, terminated: Any, truncated: Any) -> bool:
        """False if in doubt."""
        for room, given in zip(self._flags, (terminated, truncated), strict=True):
            if type(given) in self._scalar_flags:
                room[...] = bool(given)
            elif type(given) is np.ndarray and given.dtype == bool and given.shape == room.shape:
                room[...] = given
            else:
                return False
        return True
