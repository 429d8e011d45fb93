"""Any number of copies of cooperative navigation, for a policy that takes batches."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import NDArray

from marlpe._core.arrays import Floats
from marlpe._core.policy import Copies, Observed, StepResult
from marlpe.envs.navigation.particles import Singles
from marlpe.envs.navigation.world import World


class NavigationCopies(Copies):
    """Copies that work only on arrays, and whose episodes never end by themselves."""

    n_copies = None

    def __init__(
        self,
        world: World,
        action_spaces: dict[Any, Space[Any]],
        view: str,
        draw: Callable[[Floats], Any],
    ) -> None:
        self.agents = list(action_spaces)
        self.action_spaces = action_spaces
        self._world = world
        self._view = view
        self._draw = draw

    def observation_space(self, agent: Hashable) -> Space[Any]:
        return self._world.observation_space()

    def reset(self, seeds: Sequence[int]) -> Singles:
        self._bodies = self._world.start(seeds)
        self._observations = self._world.observe(self._bodies)
        flag_shape = (len(seeds), self._world.n) if self._view == "own" else (len(seeds),)
        self._never = np.zeros(flag_shape, dtype=bool)
        self._always = ~self._never
        self._ended = np.zeros(len(seeds), dtype=bool)
        return self._states()

    def observe(self) -> Observed:
        # The policy gets a copy, as it may write to it.
        return Observed(None, self._observations.copy, (len(self._bodies),))

    def step(self, actions: NDArray[Any]) -> StepResult:
        self._observations, rewards = self._world.step(self._bodies, self._world.encode(actions))
        return StepResult(
            self._states(),
            rewards,
            terminated=self._never,
            truncated=self._never,
            present=self._always,
            ended=self._ended,
        )

    def render(self, copy: int) -> Any:
        """A picture of one copy."""
        return self._draw(self._bodies[copy : copy + 1])

    def _states(self) -> Singles:
        return self._observations.reshape(*self._never.shape, -1)
