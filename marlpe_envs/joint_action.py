"""A team as one Gymnasium agent."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv


class JointAction(gymnasium.Env[Any, Any]):
    """One of our environments with a single player, who sees the state and acts for all agents.

    The reward is the team's, and `info["rewards"]` holds the agents' own, (N,).
    """

    def __init__(self, env: ParallelEnv) -> None:
        self.env = env
        self.observation_space = env.state_space
        self.metadata = dict(env.metadata)
        self.render_mode = env.render_mode
        own_spaces = [env.action_space(agent) for agent in env.possible_agents]
        if isinstance(own_spaces[0], spaces.Discrete):
            self.action_space = spaces.MultiDiscrete([space.n for space in own_spaces])
        else:
            self.action_space = batch_space(own_spaces[0], len(own_spaces))

    @property
    def continuing(self) -> bool:
        return bool(self.env.continuing)

    def render(self) -> Any:
        return self.env.render()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.env.np_random = self.np_random
        self.env.reset(options=options)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        agents = self.env.possible_agents
        shape = self.action_space.shape
        if np.shape(action) != shape:
            raise ValueError(f"action has shape {np.shape(action)}: expected {shape}")
        by_agent = dict(zip(agents, action, strict=True))
        _, paid, terminations, truncations, _ = self.env.step(by_agent)
        rewards = np.array([paid[agent] for agent in agents])
        terminated = all(terminations.values())
        truncated = all(truncations.values())
        info = {"rewards": rewards}
        return self._observation(), float(rewards.mean()), terminated, truncated, info

    def _observation(self) -> Any:
        return self.env.state()[()]  # an array with no axes becomes the number that Gymnasium wants
