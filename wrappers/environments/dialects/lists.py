"""Environments that take a list of actions, and give lists of observations and rewards."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.arrays import ByAgent, as_flags, as_floats
from marlpe._core.quantity import limit_holders
from marlpe.wrappers.environments.adapter import EnvAdapter, infos_by_agent


class ListStep(NamedTuple):
    """What a step gave. The reward and the flags are each one for all agents, or one for each."""

    observations: Sequence[Any]
    reward: Any
    terminated: Any
    truncated: Any
    info: Mapping[Any, Any]


class ListAdapter(EnvAdapter, ABC):
    """All agents act at every step, in the order of `possible_agents`.

    With a flag for each agent, the episode goes on until all are set, since the environment still
    wants every action and may pay any agent.
    """

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, info = self._reset(seed, options)
        self.agents = list(self.possible_agents)
        self._time = 0
        return self._by_agent("observations", observations), self._infos(info)

    def step(self, actions: Mapping[Hashable, Any]) -> tuple[ByAgent, ...]:
        agents = self.agents
        if not agents:
            return {}, {}, {}, {}, {}
        outcome = self._step([actions[agent] for agent in agents])
        self._time += 1
        terminated, truncated = self._flags(outcome)
        if terminated or truncated:
            self.agents = []
        return (
            self._by_agent("observations", outcome.observations),
            self._rewards(outcome.reward),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, truncated),
            self._infos(outcome.info),
        )

    @abstractmethod
    def _reset(self, seed: int | None, options: Any) -> tuple[Sequence[Any], Mapping[Any, Any]]:
        """Start an episode, and give the observations and the info."""

    @abstractmethod
    def _step(self, actions: list[Any]) -> ListStep:
        """Take these actions."""

    def _masks(self, info: Mapping[Any, Any]) -> Any:
        """The agents' action masks, or `None`."""
        return None

    def _flags(self, outcome: ListStep) -> tuple[bool, bool]:
        """Whether the episode is terminated, and whether it is truncated."""
        terminated = as_flags("terminated", outcome.terminated)
        truncated = as_flags("truncated", outcome.truncated)
        if not (terminated | truncated).all():
            return False, False
        # Most of these environments report their time limit as a termination, some a step late.
        limits = [getattr(*place) for place in limit_holders(self)]
        is_at_limit = any(self._time - 1 <= limit <= self._time for limit in limits)
        is_truncated = is_at_limit or bool(truncated.any())
        return not is_truncated, is_truncated

    def _rewards(self, reward: Any) -> ByAgent:
        rewards = as_floats("the reward", reward).ravel().tolist()
        if len(rewards) == 1:
            return dict.fromkeys(self.possible_agents, rewards[0])
        return self._by_agent("rewards", rewards)

    def _infos(self, info: Mapping[Any, Any]) -> ByAgent:
        infos = infos_by_agent(info, self.possible_agents)
        masks = self._masks(info)
        if masks is not None:
            for agent, mask in self._by_agent("action masks", masks).items():
                infos[agent]["action_mask"] = np.array(mask, np.int8)
        return infos

    def _by_agent(self, what: str, values: Sequence[Any]) -> ByAgent:
        if len(values) != len(self.possible_agents):
            raise ValueError(
                f"the environment gave {len(values)} {what}, but has "
                f"{len(self.possible_agents)} agents: expected one for each"
            )
        return dict(zip(self.possible_agents, values, strict=True))


def numbered(parts: Sequence[Any]) -> ByAgent:
    """The parts, by the names of agents that have none of their own."""
    return {f"agent_{i}": part for i, part in enumerate(parts)}
