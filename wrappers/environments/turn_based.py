"""Turn-based games as parallel environments."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from marlpe._core.arrays import ByAgent


class OneTurnAStep(ParallelEnv):
    """An AEC environment in which each step is one move, by the one agent in `agents_to_act`."""

    def __init__(self, env: AECEnv) -> None:
        self.env = env
        self.possible_agents = env.possible_agents
        self.agents: list[Hashable] = []
        self.state_space = getattr(env, "state_space", None)

    @property
    def agents_to_act(self) -> list[Hashable]:
        return [self.env.agent_selection] if self.agents else []

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: Hashable) -> spaces.Space[Any]:
        return self.env.observation_space(agent)

    def action_space(self, agent: Hashable) -> spaces.Space[Any]:
        return self.env.action_space(agent)

    def state(self) -> Any:
        return self.env.state()

    def close(self) -> None:
        self.env.close()

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self.env.reset(seed=seed, options=options)
        self.agents = list(self.env.agents)
        self._paid: ByAgent = defaultdict(float)  # in this episode so far
        self._collected: ByAgent = defaultdict(float)  # of that, by the agent's last turn
        return {agent: self.env.observe(agent) for agent in self.agents}, dict(self.env.infos)

    def step(self, actions: Mapping[Hashable, Any]) -> tuple[ByAgent, ...]:
        env = self.env
        self._take_turn(actions[env.agent_selection])
        observations = {agent: env.observe(agent) for agent in env.agents}
        rewards = dict(env.rewards)
        terminated = dict(env.terminations)
        truncated = dict(env.truncations)
        infos = dict(env.infos)
        # Finished agents leave by a turn of their own, which is no move but may still pay.
        while env.agents and self._has_finished(env.agent_selection):
            self._take_turn(None)
            for agent in env.agents:
                rewards[agent] = rewards.get(agent, 0) + env.rewards[agent]
                terminated[agent] = env.terminations[agent]
                truncated[agent] = env.truncations[agent]
        self.agents = [agent for agent in env.agents if not (terminated[agent] or truncated[agent])]
        return observations, rewards, terminated, truncated, infos

    def _has_finished(self, agent: Hashable) -> bool:
        return self.env.terminations[agent] or self.env.truncations[agent]

    def _take_turn(self, action: Any) -> None:
        """Step, and check that `rewards` tells the same story as the `last()` of users' loops."""
        agent = self.env.agent_selection
        told = self.env.last(observe=False)[1]
        total = self._paid[agent]
        due = total - self._collected[agent]
        # Many environments never reset what `last()` tells, so it may be the episode's total.
        if np.abs(told - np.array([due, total])).min() > 1e-4 * (1 + np.abs(total)):
            raise ValueError(
                f"last() tells {agent!r} of a reward of {told}, but its entries in `rewards` add "
                f"up to {due}: each step() must clear `rewards`, fill it, and then accumulate it"
            )
        self._collected[agent] = total
        self.env.step(action)
        for each, reward in self.env.rewards.items():
            self._paid[each] = self._paid[each] + reward
