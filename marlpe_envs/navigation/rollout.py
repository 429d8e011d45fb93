"""The random policy in cooperative navigation, wholly in compiled code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.numerics.compiling import kernel
from marlpe._core.steps import CompiledRollout, RolloutSettings, Steps, side_by_side
from marlpe.envs.navigation.particles import N_ACTIONS
from marlpe.envs.navigation.world import World
from marlpe.envs.randomness import scramble, uniform


class NavigationRollout(CompiledRollout):
    """Whole episodes run side by side, and one that is taken in parts runs alone."""

    def __init__(self, world: World, settings: RolloutSettings) -> None:
        self._world = world
        self._settings = settings

    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        world = self._world
        limit = self._settings.limit
        if time == 0:
            n_copies = side_by_side(limit, count, episodes)
            self._bodies = world.start(self._settings.env_seeds(range(episode, episode + n_copies)))
        length = min(count, limit - time)
        first = world.observe(self._bodies)
        actions = self._random_actions(episode, len(self._bodies), time, length)
        after, rewards = world.advance(self._bodies, actions)
        before = np.concatenate([first[:, None], after[:, :-1]], axis=1)
        times = np.tile(np.arange(time, time + length), len(self._bodies))
        flag_shape = (len(times), world.n) if self._settings.view == "own" else (len(times),)
        return Steps(
            states=before.reshape(*flag_shape, -1),
            rewards=rewards.reshape(-1, world.n),
            next_states=after.reshape(*flag_shape, -1),
            terminated=np.zeros(flag_shape, bool),
            truncated=np.zeros(flag_shape, bool),
            present=np.ones(flag_shape, bool),
            times=times,
            ends=times + 1 == limit,
        )

    def actions(self, episode: int, time: int, observations: Any) -> NDArray[Any]:
        encoded = self._random_actions(episode, 1, time, 1)[0, 0]
        return encoded if self._world.is_continuous else encoded[:, 0]

    def _random_actions(self, episode: int, n_copies: int, time: int, length: int) -> NDArray[Any]:
        """(B, T, N, 1 or 5): `length` steps from `time` on, in B episodes from `episode` on."""
        shape = (n_copies, length, self._world.n)
        if self._world.is_continuous:
            actions = np.empty((*shape, N_ACTIONS), np.float32)
            high = 1
        else:
            actions = np.empty((*shape, 1), np.int64)
            high = N_ACTIONS
        drawn_before = time * actions[0, 0].size
        rows = actions.reshape(len(actions), -1)
        first = episode + (self._settings.first_seed or 0)
        _draw(self._settings.policy_seed, first, drawn_before, high, rows)
        return actions


@kernel
def _draw(seed: int, episode: int, position: int, high: int, numbers: NDArray[Any]) -> None:
    """Fill a row for each episode from `episode` on, with its numbers from `position` on.

    They are uniform below `high`, and rounded down if the array holds integers.
    """
    for row in range(len(numbers)):
        key = scramble(seed, episode + row)
        for k in range(numbers.shape[1]):
            numbers[row, k] = high * uniform(key, position + k)
