"""Tasks in which each agent acts in an environment of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.spaces import Space
from pettingzoo import ParallelEnv

from marlpe._core.arrays import ByAgent

_ONLY_AGENT = "agent_0"  # of each part
_SEED_STRIDE = 0x4F1BBCDD  # 2^31 over the golden ratio, which keeps the agents' seeds far apart


def agent_seed(seed: int, place: int) -> int:
    """The seed of one agent's environment. It is below 2^32 if `seed` is below 2^31."""
    return seed + place * _SEED_STRIDE % 2**31


class Federated(ParallelEnv):
    """The base of `Federation` and `Garnet`.

    PettingZoo lets no agent come back, so one whose episode has ended waits until `reset`. A stream
    does not wait, and calls `restart`.

    Args:
        envs: each agent's environment, which is kept as `.envs`.
        parts: the same, as parallel environments whose only agent is `agent_0`.
    """

    render_mode: str | None = None

    def __init__(self, envs: Sequence[Any], parts: Sequence[ParallelEnv]) -> None:
        self.envs = list(envs)
        self.possible_agents = [f"agent_{place}" for place in range(len(parts))]
        self.agents: list[str] = []
        self._parts = dict(zip(self.possible_agents, parts, strict=True))

    @property
    def continuing(self) -> bool:
        """Whether no agent's episodes ever end."""
        return all(part.continuing for part in self._parts.values())

    def observation_space(self, agent: str) -> Space[Any]:
        return self._parts[agent].observation_space(_ONLY_AGENT)

    def action_space(self, agent: str) -> Space[Any]:
        return self._parts[agent].action_space(_ONLY_AGENT)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = {}, {}
        for place, agent in enumerate(self.possible_agents):
            own_seed = None if seed is None else agent_seed(int(seed), place)
            observations[agent], infos[agent] = self._reset_part(agent, own_seed, options)
        self.agents = list(self.possible_agents)
        return observations, infos

    def restart(self, agent: str) -> tuple[Any, Any]:
        """Begin one agent's next episode, and give its observation and info."""
        live = {agent, *self.agents}
        self.agents = [each for each in self.possible_agents if each in live]
        return self._reset_part(agent, None, None)

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        if actions and not self.agents:
            raise ValueError("no episode is under way: call reset() before step()")
        results: tuple[ByAgent, ...] = ({}, {}, {}, {}, {})
        for agent in self.agents:
            if agent not in actions:
                raise ValueError(f"there is no action for {agent}, whose episode goes on")
            of_part = self._parts[agent].step({_ONLY_AGENT: actions[agent]})
            for by_agent, own in zip(results, of_part, strict=True):
                by_agent[agent] = own[_ONLY_AGENT]
        self.agents = [agent for agent in self.agents if self._parts[agent].agents]
        return results

    def _reset_part(self, agent: str, seed: int | None, options: Any) -> tuple[Any, Any]:
        observations, infos = self._parts[agent].reset(seed=seed, options=options)
        return observations[_ONLY_AGENT], infos[_ONLY_AGENT]


def is_federated(env: Any) -> bool:
    """Whether, under any wrappers, each agent has an environment of its own."""
    return isinstance(getattr(env, "unwrapped", env), Federated)
