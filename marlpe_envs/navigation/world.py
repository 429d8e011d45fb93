"""The settings of cooperative navigation, which all its interfaces share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlpe._core import checks
from marlpe._core.arrays import Floats, as_array
from marlpe.envs.navigation import particles
from marlpe.envs.navigation.particles import N_ACTIONS, Singles
from marlpe.envs.randomness import numpy_uniforms

_MOST_AGENTS = 1000  # the state then has six million numbers


class World:
    """Checked settings, and the physics under them. It holds no state.

    The state of B copies is their `bodies`, (B, 3, N, 2), as `particles` describes them.
    """

    def __init__(self, n: int, local_ratio: float, continuous_actions: bool, rewards: str) -> None:
        self.n = checks.integer("N", n, 1, _MOST_AGENTS)
        self.is_continuous = checks.flag("continuous_actions", continuous_actions)
        self._local_ratio = checks.number("local_ratio", local_ratio, 0, 1)
        self._is_private = checks.choice("rewards", rewards, ("shared", "private")) == "private"
        self.state_size = 6 * self.n**2
        self.agents = [f"agent_{i}" for i in range(self.n)]

    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (6 * self.n,), np.float32)

    def action_space(self) -> spaces.Space[Any]:
        if self.is_continuous:
            return spaces.Box(0, 1, (N_ACTIONS,), np.float32)
        return spaces.Discrete(N_ACTIONS)

    def scatter(self, uniforms: Floats) -> Floats:
        """Bodies at rest, (B, 3, N, 2), from numbers in [0, 1), (B, 4 N)."""
        bodies = np.zeros((len(uniforms), 3, self.n, 2))
        places = 2 * uniforms.reshape(-1, 2, self.n, 2) - 1  # of the agents, then the landmarks
        bodies[:, : particles.VELOCITY] = places
        return bodies

    def start(self, seeds: Sequence[int]) -> Floats:
        """The bodies of a copy for each seed, placed as `Navigation.reset(seed)` places them."""
        return self.scatter(numpy_uniforms(np.array(seeds), 4 * self.n))

    def observe(self, bodies: Floats) -> Singles:
        """The observations, (B, N, 6 N)."""
        observations = np.empty((len(bodies), self.n, 6 * self.n), np.float32)
        particles.observe(bodies, observations)
        return observations

    def advance(self, bodies: Floats, actions: NDArray[Any]) -> tuple[Singles, Floats]:
        """Move the bodies by T steps of encoded actions, (B, T, N, 1 or 5).

        Returns the observations, (B, T, N, 6 N), and the rewards, (B, T, N), after each step.
        """
        shape = actions.shape[:3]
        observations = np.empty((*shape, 6 * self.n), np.float32)
        rewards = np.empty(shape)
        particles.advance(
            bodies, actions, self._local_ratio, self._is_private, observations, rewards
        )
        return observations, rewards

    def step(self, bodies: Floats, actions: NDArray[Any]) -> tuple[Singles, Floats]:
        """As `advance` for a single step, so with no axis T."""
        observations, rewards = self.advance(bodies, actions[:, None])
        return observations[:, 0], rewards[:, 0]

    def encode(self, actions: NDArray[Any]) -> NDArray[Any]:
        """Valid actions as the physics takes them: numbers, (..., 1), or strengths, (..., 5)."""
        if self.is_continuous:
            return np.asarray(actions.clip(0, 1), np.float32, "C")
        return np.asarray(actions, np.int64, "C")[..., None]

    def checked(self, name: str, actions: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        """A user's actions for that shape of agents, checked and encoded."""
        given = as_array(name, actions)
        expected = (*shape, N_ACTIONS) if self.is_continuous else shape
        if given.shape != expected:
            raise ValueError(f"{name} has shape {given.shape}: expected {expected}")
        if self.is_continuous:
            if np.isnan(given).any():
                raise _bad_entry(name, given, np.isnan(given), "numbers from 0 to 1")
        else:
            is_whole = given.dtype.kind != "f" or (given == given.round()).all()
            if not (is_whole and given.min() >= 0 and given.max() < N_ACTIONS):
                raise _bad_entry(name, given, ~np.isin(given, range(N_ACTIONS)), "0, 1, 2, 3 or 4")
        return self.encode(given)


def _bad_entry(name: str, given: NDArray[Any], is_bad: Any, expected: str) -> ValueError:
    index = np.argwhere(is_bad)[0].tolist()
    return ValueError(f"{name}{index or ''} is {given[tuple(index)]}: expected {expected}")
