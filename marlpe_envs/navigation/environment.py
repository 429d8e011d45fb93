"""Cooperative navigation as a PettingZoo environment."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from marlpe._core import checks
from marlpe._core.arrays import ByAgent, Floats
from marlpe._core.policy import Copies
from marlpe._core.policy_table import PolicyTable
from marlpe._core.steps import CompiledRollout, RolloutSettings
from marlpe.envs.interface import StepDicts, keeps_dynamics, step_without_agents
from marlpe.envs.navigation.copies import NavigationCopies
from marlpe.envs.navigation.drawing import picture
from marlpe.envs.navigation.particles import N_ACTIONS, Singles
from marlpe.envs.navigation.rollout import NavigationRollout
from marlpe.envs.navigation.world import World

_DISCRETE_ACTIONS = {action: action for action in range(N_ACTIONS)}


class Navigation(ParallelEnv):
    """N agents cover N landmarks and avoid each other: mpe2's `simple_spread`, step for step.

    An agent observes 6 N numbers: its velocity, its position, the offsets of the landmarks and of
    the other agents, and zeros. `state()` joins the observations. Its actions are none, -x, +x, -y
    and +y. `NavigationBatch` runs many copies on arrays.

    Args:
        local_ratio: in the shared reward, the weight of an agent's own collisions.
        max_cycles: the time limit. With `None` the task is `continuing`.
        continuous_actions: an action is how hard each of the five is taken, clipped to [0, 1].
        render_mode: "rgb_array" makes `render()` give an image.
        rewards: "shared" is mpe2's: -(1 - local_ratio) G - local_ratio c_i, where G sums the
            distance from each landmark to its nearest agent, and c_i counts the agents that i
            touches. "private" is the local-TD paper's: -d_i - c_i, where d_i is the distance from
            agent i to landmark i.
    """

    metadata: ClassVar[dict[str, Any]] = {
        "name": "navigation_v0",
        "render_modes": ["rgb_array"],
        "render_fps": 10,
    }

    def __init__(
        self,
        N: int = 3,
        local_ratio: float = 0.5,
        max_cycles: int | None = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
        *,
        rewards: str = "shared",
    ) -> None:
        world = World(N, local_ratio, continuous_actions, rewards)
        self.max_cycles = None if max_cycles is None else checks.integer("max_cycles", max_cycles)
        if render_mode is not None:
            checks.choice("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        self.possible_agents = list(world.agents)
        self.agents: list[str] = []
        self.state_space = spaces.Box(-np.inf, np.inf, (world.state_size,), np.float32)
        self.observation_spaces = {agent: world.observation_space() for agent in world.agents}
        self.action_spaces = {agent: world.action_space() for agent in world.agents}
        self.np_random = np.random.default_rng()
        self._world = world
        self._bodies = np.zeros((1, 3, world.n, 2))
        self._time = 0
        self._encoded = np.zeros((1, 1, world.n, 1), np.int64)  # discrete actions, at every step

    @property
    def continuing(self) -> bool:
        """Whether episodes never end."""
        return self.max_cycles is None

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def state(self) -> Singles:
        """All observations, end to end: (6 N^2,)."""
        return self._world.observe(self._bodies).ravel()

    def render(self) -> NDArray[np.uint8] | None:
        """An RGB image, (400, 400, 3), in which an agent and its landmark have one colour."""
        return picture(self._bodies[0]) if self.render_mode else None

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self.np_random = np.random.default_rng(checks.integer("seed", seed, 0, 2**128))
        self._bodies = self._world.scatter(self.np_random.random((1, 4 * self._world.n)))
        self.agents = list(self.possible_agents)
        self._time = 0
        observations = dict(zip(self.agents, self._world.observe(self._bodies)[0], strict=True))
        return observations, {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> StepDicts:
        agents = self.agents
        if not agents:
            return step_without_agents(actions)
        observations, rewards = self._world.advance(self._bodies, self._encode(actions))
        self._time += 1
        truncated = self.max_cycles is not None and self._time >= self.max_cycles
        if truncated:
            self.agents = []
        return (
            {agent: observations[0, 0, i] for i, agent in enumerate(agents)},
            {agent: rewards.item(i) for i, agent in enumerate(agents)},
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, truncated),
            {agent: {} for agent in agents},
        )

    def compiled_rollout(
        self, table: PolicyTable, settings: RolloutSettings
    ) -> CompiledRollout | None:
        """The random policy in compiled code, for streams. This environment is left untouched."""
        if keeps_dynamics(self, Navigation) and table.is_uniform and not settings.iid:
            return NavigationRollout(self._world, settings)
        return None

    def compiled_copies(self, view: str) -> Copies | None:
        """Copies for streams of a policy that takes batches. This environment is left untouched."""
        if not keeps_dynamics(self, Navigation):
            return None
        # A subclass may have labels and action spaces of its own.
        action_spaces = {agent: self.action_space(agent) for agent in self.possible_agents}
        return NavigationCopies(self._world, action_spaces, view, self._render_other)

    def _render_other(self, bodies: Floats) -> Any:
        """What `render`, which may be a subclass's, would show of these bodies."""
        own = self._bodies
        self._bodies = bodies
        try:
            return self.render()
        finally:
            self._bodies = own

    def _encode(self, actions: Mapping[str, Any]) -> NDArray[Any]:
        """Checked actions as the physics takes them, for one copy and step: (1, 1, N, 1 or 5)."""
        if not self._world.is_continuous:
            try:  # the look-up checks a plain number far faster than the general way below
                for i, agent in enumerate(self.agents):
                    self._encoded[0, 0, i, 0] = _DISCRETE_ACTIONS[actions[agent]]
                return self._encoded
            except (LookupError, TypeError):
                pass
        if not isinstance(actions, Mapping):
            raise ValueError(f"actions must be a dict by agent, got {actions!r:.80}")
        rows = [
            self._world.checked(f"the action of {agent}", actions.get(agent), ())
            for agent in self.agents
        ]
        return np.array(rows)[None, None]
