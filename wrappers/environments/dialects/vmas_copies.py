"""All the copies in a VMAS simulator, each as a team."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from marlpe._core.arrays import ByAgent
from marlpe._core.policy import Copies, Observed, StepResult
from marlpe.wrappers.environments.dialects.vmas import VmasAdapter, of_copy
from marlpe.wrappers.environments.states import make_reader


class VmasCopies(Copies):
    """Resets all copies together, and follows one episode in each."""

    n_copies: int

    def __init__(self, env: VmasAdapter, view: str, for_critic: bool = True) -> None:
        self.env = env
        self.n_copies = env.unwrapped.num_envs
        self.agents = env.possible_agents
        self.action_spaces = env.action_spaces
        self._view = view
        self._reader = make_reader(env, view, for_critic)

    def observation_space(self, agent: Hashable) -> Space[Any]:
        return self.env.observation_space(agent)

    def reset(self, seeds: Sequence[int]) -> Any:
        self._time = 0
        self._live = list(range(self.n_copies))
        self._actions: dict[int, ByAgent] = {}
        return self._states_after(*self.env.reset_copies(seeds[0]))

    def observe(self) -> Observed:
        by_copy = {copy: (self._seen[copy], self._infos[copy]) for copy in self._live}
        return Observed(by_copy, lambda: _side_by_side(self._observations), (self.n_copies,))

    def step(self, actions: dict[int, ByAgent]) -> StepResult:
        self._actions.update(actions)  # a copy whose episode has ended repeats its last
        by_copy = self._actions.values()
        outcome = self.env.step_copies(
            [np.array([chosen[agent] for chosen in by_copy]) for agent in self.agents]
        )
        self._time += 1
        next_states = self._states_after(outcome.observations, outcome.info)
        is_done = outcome.terminated | outcome.truncated
        limit = self.env.max_cycles
        truncated = outcome.truncated | (limit is not None and self._time >= limit)
        self._live = [copy for copy in self._live if not is_done[copy]]
        ended = np.ones(self.n_copies, dtype=bool)
        ended[self._live] = False

        flags = np.array([is_done & ~truncated, is_done & truncated, np.ones_like(is_done)])
        if self._view == "own":
            flags = np.repeat(flags[..., None], len(self.agents), axis=2)
        rewards = np.stack(outcome.reward, axis=1).reshape(self.n_copies, -1).astype(float)
        return StepResult._make((next_states, rewards, *flags, ended))

    def latest_infos(self) -> dict[int, ByAgent]:
        """Those of the last reset or step, for each copy whose episode it belonged to."""
        return self._infos

    def _states_after(self, observations: list[Any], info: Mapping[Any, Any]) -> list[Any]:
        """Keep what the agents see, and give each copy's state."""
        self._observations = observations
        infos = {agent: info.get(agent, {}) for agent in self.agents}
        self._infos = {copy: of_copy(copy, infos) for copy in self._live}
        by_agent = dict(zip(self.agents, observations, strict=True))
        self._seen = {copy: of_copy(copy, by_agent) for copy in self._live}
        states: list[Any] = [None] * self.n_copies
        for copy, seen in self._seen.items():
            states[copy] = self._reader(seen)
        return states


def _side_by_side(observations: list[Any]) -> Any:
    """The agents' observations, each (B, ...) or a dict of such, as (B, N, ...)."""
    if isinstance(observations[0], Mapping):
        return {key: _side_by_side([each[key] for each in observations]) for key in observations[0]}
    if len({each.shape for each in observations}) > 1:
        raise ValueError(
            "a BatchPolicy needs observations of one shape, but this scenario's agents have "
            "several: give each team its own, in a dict, or use a JointPolicy"
        )
    return np.stack(observations, axis=1)
