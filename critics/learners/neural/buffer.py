"""Samples, however they arrive, cut into rollouts of one length."""

from collections.abc import Callable, Iterator

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.rules.samples import NO_RATIOS, Samples

FIELDS = ("features", "rewards", "next_features", "terminated", "truncated")


class RolloutBuffer:
    """Room for one rollout, whose first steps wait for the rest. Behind them it holds zeros.

    Args:
        arrays: has the room, under the names in `FIELDS`.
        time: how many time steps have come so far.

    Attributes:
        n_completed: the rollouts before the one that is held.
        n_held: the time steps that waited when these samples came.
    """

    def __init__(self, arrays: dict[str, Floats], time: int) -> None:
        self._room = Samples._make([*(arrays[name] for name in FIELDS), NO_RATIOS])
        self._length = len(self._room.rewards)
        self.n_completed, self.n_held = divmod(time, self._length)

    def completed_by(self, samples: Samples) -> Iterator[Samples]:
        """The rollouts that these samples complete. It changes nothing."""
        for start in range(-self.n_held, len(samples.rewards) - self._length + 1, self._length):
            rollout = samples.steps(max(start, 0), start + self._length)
            if start < 0:
                held = self._room.steps(0, self.n_held)
                rollout = Samples._make(map(np.concatenate, zip(held, rollout, strict=True)))
            yield rollout

    def hold_rest(self, samples: Samples, save: Callable[[Floats], None]) -> Samples:
        """Keep the steps after the completed rollouts, and return views of them in the room.

        `save` gets each part before it changes.
        """
        n_new = len(samples.rewards)
        n_left = (self.n_held + n_new) % self._length
        rest = samples.steps(max(n_new - n_left, 0), n_new)
        kept = self._room.steps(n_left - len(rest.rewards), n_left)
        for name in FIELDS:
            emptied = getattr(self._room, name)[n_left : self.n_held]
            filled = getattr(kept, name)
            save(emptied)
            save(filled)
            emptied[...] = 0
            filled[...] = getattr(rest, name)
        return kept


def with_flags(samples: Samples) -> Samples:
    """The samples, with flags even where none were given."""
    if len(samples.terminated):
        return samples
    never = np.zeros(samples.features.shape[:3], bool)
    return samples._replace(terminated=never, truncated=never)


def both_values(rollout: Samples, value: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """The values of states and next states. Most of those are the same, and are found once.

    `value` gets a new array, which it may keep.
    """
    features, next_features = rollout.features, rollout.next_features
    is_new = np.ones(features.shape[:2], bool)
    is_new[:-1] = (next_features[:-1] != features[1:]).any((2, 3))
    rows = features.reshape(-1, *features.shape[2:])
    found = value(np.concatenate([rows, next_features[is_new]]))
    values = found[: len(rows)].reshape(rollout.rewards.shape)
    next_values = np.roll(values, -1, axis=0)
    next_values[is_new] = found[len(rows) :]
    return values, next_values
