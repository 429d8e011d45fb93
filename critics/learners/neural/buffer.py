"""Samples, however they arrive, cut into rollouts of one length.

`held` has the room of one rollout, and its first `n_held` steps wait for the rest of theirs.
"""

from collections.abc import Callable, Iterator

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.rules.samples import Samples

HELD = Samples._fields[:5]  # all but the ratios


def with_flags(samples: Samples) -> Samples:
    """The samples, with flags even where none were given."""
    if len(samples.terminated):
        return samples
    never = np.zeros(samples.features.shape[:3], bool)
    return samples._replace(terminated=never, truncated=never)


def completed(held: Samples, n_held: int, samples: Samples) -> Iterator[Samples]:
    """The rollouts that these samples complete. It changes nothing."""
    length = len(held.rewards)
    for start in range(-n_held, len(samples.rewards) - length + 1, length):
        new = samples.steps(max(start, 0), start + length)
        if start < 0:
            new = Samples._make(map(np.concatenate, zip(held.steps(0, n_held), new, strict=True)))
        yield new


def hold_rest(held: Samples, n_held: int, samples: Samples) -> None:
    """Keep the steps that are left after the completed rollouts, and zeros behind them."""
    n_new = len(samples.rewards)
    n_left = (n_held + n_new) % len(held.rewards)
    rest = samples.steps(max(n_new - n_left, 0), n_new)
    for name in HELD:
        room = getattr(held, name)
        room[n_left:n_held] = 0
        room[n_left - len(rest.rewards) : n_left] = getattr(rest, name)


def both_values(rollout: Samples, value: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """The values of states and next states. Most of those are the same, and are found once."""
    features, next_features = rollout.features, rollout.next_features
    is_new = np.ones(features.shape[:2], bool)
    is_new[:-1] = (next_features[:-1] != features[1:]).any((2, 3))
    rows = features.reshape(-1, *features.shape[2:])
    found = value(np.concatenate([rows, next_features[is_new]]))
    values = found[: len(rows)].reshape(rollout.rewards.shape)
    next_values = np.roll(values, -1, axis=0)
    next_values[is_new] = found[len(rows) :]
    return values, next_values
