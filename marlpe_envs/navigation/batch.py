"""Many copies of cooperative navigation, with arrays in and out."""

from typing import Any, NamedTuple

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Flags, Floats, Integers
from marlpe.envs.navigation import particles
from marlpe.envs.navigation.particles import Singles
from marlpe.envs.navigation.world import World

_MOST_NUMBERS = 2**30  # in the observations of one step: 4 GiB


class Outcome(NamedTuple):
    """What one step led to, in B copies. Nothing here comes from a reset, or is written again."""

    observations: Singles  # (B, N, 6 N)
    rewards: Floats  # (B, N)
    truncated: Flags  # (B,): the time limit, which is the only way that an episode ends
    distances: Floats  # (B, N): from agent i to landmark i
    collisions: Integers  # (B, N): the other agents that agent i touches

    @property
    def states(self) -> Singles:
        """The observations end to end, (B, 6 N^2)."""
        return self.observations.reshape(len(self.observations), -1)


class NavigationBatch:
    """B copies of `Navigation` in step with each other, for training.

        envs = NavigationBatch(128)
        envs.reset(seed=0)
        for _ in range(1000):
            states = envs.states
            outcome = envs.step(policy(envs.observations))
            learn(states, outcome.rewards, outcome.states, outcome.truncated)

    When their episodes end, all copies start again. `step` then gives the real last observations,
    and `observations`, `states` and `time` are those of the new episodes.

    Args:
        n_copies: B. The other arguments are those of `Navigation`.

    Attributes:
        agents: the N labels.
        observation_space, action_space: one agent's.
        time: the steps already taken in these episodes.
    """

    def __init__(
        self,
        n_copies: int,
        N: int = 3,
        local_ratio: float = 0.5,
        max_cycles: int | None = 25,
        continuous_actions: bool = False,
        *,
        rewards: str = "shared",
    ) -> None:
        self._world = World(N, local_ratio, continuous_actions, rewards)
        most_copies = _MOST_NUMBERS // self._world.state_size
        self.n_copies = checks.integer("n_copies", n_copies, 1, most_copies)
        self.max_cycles = None if max_cycles is None else checks.integer("max_cycles", max_cycles)
        self.agents = tuple(self._world.agents)
        self.observation_space = self._world.observation_space()
        self.action_space = self._world.action_space()
        self._rng = np.random.default_rng()
        self.reset()

    @property
    def observations(self) -> Singles:
        """What the agents act on next, (B, N, 6 N)."""
        return self._observations

    @property
    def states(self) -> Singles:
        """Those observations end to end, (B, 6 N^2)."""
        return self._observations.reshape(self.n_copies, -1)

    def reset(self, seed: int | None = None) -> Singles:
        """Start new episodes, and return `observations`. Copy 0 starts as `Navigation` would."""
        if seed is not None:
            self._rng = np.random.default_rng(checks.integer("seed", seed, 0, 2**128))
        self._bodies = self._world.scatter(self._rng.random((self.n_copies, 4 * self._world.n)))
        self._observations = self._world.observe(self._bodies)
        self.time = 0
        return self._observations

    def step(self, actions: Any) -> Outcome:
        """Take actions, (B, N) or if continuous (B, N, 5), as an array, a list or a tensor."""
        shape = (self.n_copies, self._world.n)
        encoded = self._world.checked("actions", actions, shape)
        observations, rewards = self._world.step(self._bodies, encoded)
        distances = np.empty(shape)
        collisions = np.empty(shape, np.int64)
        particles.measure(self._bodies, distances, collisions)
        self._observations = observations
        self.time += 1
        truncated = self.time == self.max_cycles
        if truncated:
            self.reset()
        return Outcome(
            observations, rewards, np.full(self.n_copies, truncated), distances, collisions
        )
