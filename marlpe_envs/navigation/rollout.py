"""Whole episodes of cooperative navigation, many at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats
from marlpe._core.compiling import kernel
from marlpe._core.steps import BatchActor, Plan, Steps, join
from marlpe.envs.navigation.particles import N_ACTIONS, Singles
from marlpe.envs.navigation.pcg import numpy_uniforms
from marlpe.envs.navigation.world import World
from marlpe.envs.randomness import scramble, uniform


class Rollout:
    """The `Source` of navigation, for the random policy or the plan's actor.

    An episode starts where `reset` would start it. Whole episodes run side by side, and one that
    is taken in parts runs alone, so that a policy is never asked ahead of what is taken.
    """

    def __init__(self, world: World, plan: Plan) -> None:
        self._world, self._plan = world, plan
        self.seek(0)

    def seek(self, episode: int) -> None:
        self._episode, self._time = episode, 0

    def take(self, count: int, episodes: int) -> Steps:
        parts, last, limit = [], self._episode + episodes, self._plan.limit or 2**62
        while count and self._episode < last:
            length = min(count, limit - self._time)
            copies = min(count // limit, last - self._episode) if length == limit else 1
            try:
                parts.append(self._play(copies, length))
            except BaseException:
                self.seek(self._episode + copies)  # these episodes have a gap now
                raise
            count, self._time = count - copies * length, self._time + length
            if self._time == limit:
                self.seek(self._episode + copies)
        return join(parts)

    def _play(self, copies: int, length: int) -> Steps:
        """The next `length` steps of the next `copies` episodes."""
        world, plan = self._world, self._plan
        if self._time == 0:
            seeds = plan.env_seeds(range(self._episode, self._episode + copies))
            self._bodies = world.scatter(numpy_uniforms(np.array(seeds), 4 * world.n))
        first = world.observe(self._bodies)
        if plan.actor is None:
            after, rewards = world.advance(self._bodies, self._random_actions(copies, length))
        else:
            after, rewards = self._ask(plan.actor, first, length)
        before = np.concatenate([first[:, None], after[:, :-1]], axis=1)
        times = np.tile(np.arange(self._time, self._time + length), copies)
        flags = (len(times), world.n) if plan.view == "own" else (len(times),)
        return Steps(
            states=before.reshape(*flags, -1),
            rewards=rewards.reshape(-1, world.n),
            next_states=after.reshape(*flags, -1),
            terminated=np.zeros(flags, bool),
            truncated=np.zeros(flags, bool),
            present=np.ones(flags, bool),
            times=times,
            ends=times + 1 == (plan.limit or 0),
        )

    def _ask(self, actor: BatchActor, first: Singles, length: int) -> tuple[Singles, Floats]:
        copies, n, size = first.shape
        after = np.empty((copies, length, n, size), np.float32)
        rewards, seen = np.empty((copies, length, n)), first.copy()  # the policy may write to it
        for t in range(length):
            actions = actor(seen, self._episode, self._time + t)
            chosen = self._world.checked("actions", actions, (copies, n))
            reached, paid = self._world.advance(self._bodies, chosen[:, None])
            seen = reached[:, 0]
            after[:, t], rewards[:, t] = seen, paid[:, 0]
        return after, rewards

    def _random_actions(self, copies: int, length: int) -> NDArray[Any]:
        n, is_continuous = self._world.n, self._world.is_continuous
        width = n * N_ACTIONS if is_continuous else n
        actions = np.empty((copies, length * width), np.float32 if is_continuous else np.int64)
        high = 1 if is_continuous else N_ACTIONS
        _draw(self._plan.policy_seed, self._episode, self._time * width, high, actions)
        return actions.reshape(copies, length, n, -1)


@kernel
def _draw(seed: int, episode: int, position: int, high: int, numbers: NDArray[Any]) -> None:
    """Fill a row for each episode from `episode` on, with its numbers from `position` on."""
    for row in range(len(numbers)):
        key = scramble(seed, episode + row)
        for k in range(numbers.shape[1]):
            numbers[row, k] = high * uniform(key, position + k)
