"""Gymnasium environments for teams."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import gymnasium
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marlpe._core import checks, registry
from marlpe._core.arrays import ByAgent, as_floats
from marlpe.wrappers.environments.adapter import own_state
from marlpe.wrappers.environments.dialects import lbforaging
from marlpe.wrappers.environments.older import checked_reset, checked_step, refuse_older

_MOST_AGENTS = 10**6


class GymnasiumTeam(ParallelEnv):
    """A Gymnasium environment as a PettingZoo parallel one, watched by N agents.

    All see its observation, which is also the state, unless it has no fixed size: then the state is
    the environment's `state()`. `agent_0` takes the action, so a policy for the Gymnasium
    environment serves unchanged; the others have the single action 0.

    Args:
        env: the environment, or its id.
        split: `(reward, observation, info) -> (N,)`, each agent's reward for a step that led to
            `observation`. The team's is their mean. By default all get the whole reward.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "gymnasium_team_v0", "render_modes": []}

    def __init__(
        self,
        env: gymnasium.Env[Any, Any] | str,
        n_agents: int = 1,
        split: Callable[[float, Any, dict[str, Any]], Any] | None = None,
    ) -> None:
        self.env = registry.maker(env)() if isinstance(env, str) else env
        refuse_older(self.env)
        if not isinstance(self.env, gymnasium.Env):
            raise ValueError(f"env must be a single Gymnasium environment, got {env!r:.80}")
        self.split = split
        n_agents = checks.integer("n_agents", n_agents, 1, _MOST_AGENTS)
        self.possible_agents = [f"agent_{i}" for i in range(n_agents)]
        # The only agent that a policy is asked about, now and ever.
        self.agents_to_act = self.possible_agents[:1]
        self.possible_agents_to_act = self.agents_to_act
        self.agents: list[str] = []
        self._observes_state = self.env.observation_space.is_np_flattenable
        own_space = getattr(self.env.unwrapped, "state_space", None)
        self.state_space = self.env.observation_space if self._observes_state else own_space
        self.render_mode = self.env.render_mode
        self._no_choice: spaces.Space[Any] = spaces.Discrete(1)
        self._clear_board = lbforaging.board_clearer(self.env)

    @property
    def continuing(self) -> bool:
        return getattr(self.env.unwrapped, "continuing", False) is True

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.env.observation_space

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.env.action_space if agent in self.agents_to_act else self._no_choice

    def state(self) -> Any:
        return self._observation if self._observes_state else own_state(self.env)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self._clear_board()
        self._observation, info = checked_reset(self.env, seed, options)
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, self._observation), self._infos(info)

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        agents = self.agents
        if not agents:
            return {}, {}, {}, {}, {}
        result = checked_step(self.env, actions[agents[0]])
        self._observation, reward, terminated, truncated, info = result
        if terminated or truncated:
            self.agents = []
        if len(agents) == 1 and self.split is None:  # the usual case, in a fraction of the time
            (agent,) = agents
            flags = {agent: bool(terminated)}, {agent: bool(truncated)}
            return {agent: self._observation}, {agent: reward}, *flags, {agent: info}
        return (
            dict.fromkeys(agents, self._observation),
            self._rewards(reward, info),
            dict.fromkeys(agents, bool(terminated)),
            dict.fromkeys(agents, bool(truncated)),
            self._infos(info),
        )

    def _rewards(self, reward: Any, info: dict[str, Any]) -> ByAgent:
        agents = self.possible_agents
        if self.split is None:
            return dict.fromkeys(agents, reward)
        shares = as_floats("the result of split", self.split(reward, self._observation, info))
        if shares.shape != (len(agents),):
            raise ValueError(f"split gave shape {shares.shape}: expected ({len(agents)},)")
        return dict(zip(agents, shares.tolist(), strict=True))

    def _infos(self, info: dict[str, Any]) -> ByAgent:
        # Only the agent that acts gets the info, which may hold its action mask.
        return {
            agent: info if agent in self.agents_to_act else {} for agent in self.possible_agents
        }
