"""A team as one Gymnasium agent."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class JointAction(gymnasium.Env[Any, Any]):
    """One of our environments with a single player, who sees the state and acts for all agents.

    The reward is the team's, and `info["rewards"]` holds the agents' own, (N,).
    """

    def __init__(self, env: ParallelEnv) -> None:
        self.env = env
        self.observation_space = env.state_space
        self.action_space = spaces.MultiDiscrete(
            [env.action_space(a).n for a in env.possible_agents]
        )

    @property
    def continuing(self) -> bool:
        return bool(self.env.continuing)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.env.np_random = self.np_random
        self.env.reset(options=options)
        return self.env.state()[()], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        agents = self.env.possible_agents
        if np.shape(action) != (len(agents),):
            raise ValueError(f"action has shape {np.shape(action)}: expected ({len(agents)},)")
        _, paid, terminated, truncated, _ = self.env.step(dict(zip(agents, action, strict=True)))
        rewards = np.array([paid[agent] for agent in agents])
        flags = all(terminated.values()), all(truncated.values())
        return self.env.state()[()], float(rewards.mean()), *flags, {"rewards": rewards}
