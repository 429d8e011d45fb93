"""RLlib's `MultiAgentEnv`, and whatever else follows its conventions."""

from collections.abc import Hashable, Mapping
from typing import Any

from gymnasium.spaces import Dict, Space
from pettingzoo import AECEnv

from marlpe._core.arrays import ByAgent
from marlpe.wrappers.environments.adapter import EnvAdapter, infos_by_agent
from marlpe.wrappers.environments.dialects.probing import observes_by_agent, pays_several
from marlpe.wrappers.environments.older import checked_reset, checked_step

_ALL = "__all__"


def accepts(env: Any) -> bool:
    """Whether observations, actions and rewards are dicts by agent, and it is not PettingZoo's."""
    if isinstance(env, AECEnv) or not hasattr(env, "step"):
        return False
    inner = getattr(env, "unwrapped", env)
    action_space = getattr(env, "action_space", None)
    if action_space is not getattr(inner, "action_space", None):
        return False  # a wrapper has made something else of it, such as a task for one agent
    if hasattr(inner, "with_agent_groups"):  # RLlib's own class
        return True
    if action_space is None:
        return hasattr(inner, "get_action_space") or hasattr(inner, "action_spaces")
    observation_space = getattr(env, "observation_space", None)
    if isinstance(action_space, Dict) and isinstance(observation_space, Dict):
        return set(action_space) == set(observation_space) and pays_several(env)
    # Its spaces may be those of each agent, or of one learner that plays against the others.
    agents = getattr(inner, "possible_agents", None) or getattr(inner, "_agent_ids", None)
    return bool(agents) and observes_by_agent(env, agents)


def adapt(env: Any) -> Any:
    if type(env).__module__ == "ray.rllib.env.wrappers.pettingzoo_env":
        # These only translate, and on the way lose `state()` and the time limit.
        return env.par_env if hasattr(env, "par_env") else env.env
    return RllibAdapter(env)


class RllibAdapter(EnvAdapter):
    """The agents that get an observation act next. Any agent may be paid at any step.

    An agent that waits goes on seeing its last observation.
    """

    def __init__(self, env: Any) -> None:
        inner = getattr(env, "unwrapped", env)
        agents = _possible_agents(inner)
        observation_spaces = {agent: _space(inner, "observation", agent) for agent in agents}
        action_spaces = {agent: _space(inner, "action", agent) for agent in agents}
        super().__init__(env, observation_spaces, action_spaces)
        self.agents_to_act: list[Hashable] = []

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, info = checked_reset(self.env, seed, options)
        self._last_seen: ByAgent = {}
        self._finished: set[Hashable] = set()
        listed = getattr(self.unwrapped, "agents", None) or self.possible_agents
        self._joined = {agent for agent in self.possible_agents if agent in listed}
        self._see(observations)
        self._update_agents(observations)
        return dict(self._last_seen), self._infos(info)

    def step(self, actions: Mapping[Hashable, Any]) -> tuple[ByAgent, ...]:
        chosen = {agent: actions[agent] for agent in self.agents_to_act}
        observations, paid, terminateds, truncateds, info = checked_step(self.env, chosen)
        self._see(observations)
        present = [agent for agent in self.possible_agents if self._is_present(agent)]
        terminated = {}
        truncated = {}
        for agent in present:
            terminated[agent], truncated[agent] = _flags(agent, terminateds, truncateds)
        self._finished.update(agent for agent in present if terminated[agent] or truncated[agent])
        self._update_agents(observations)
        # Agents that are listed but have not yet been asked to act do not keep an episode going.
        if self._finished and self._finished.issuperset(self._last_seen):
            self.agents = []
        seen = {agent: self._last_seen[agent] for agent in present if agent in self._last_seen}
        return seen, self._rewards(paid), terminated, truncated, self._infos(info)

    def _is_present(self, agent: Hashable) -> bool:
        return agent in self._joined and agent not in self._finished

    def _see(self, observations: ByAgent) -> None:
        self._require_agents("observations", observations)
        self._last_seen.update(observations)
        self._joined.update(observations)

    def _update_agents(self, observations: ByAgent) -> None:
        self.agents = [agent for agent in self.possible_agents if self._is_present(agent)]
        self.agents_to_act = [agent for agent in self.agents if agent in observations]

    def _rewards(self, paid: ByAgent) -> ByAgent:
        self._require_agents("rewards", paid)
        return {agent: reward for agent, reward in paid.items() if reward is not None}

    def _infos(self, info: Mapping[Any, Any]) -> ByAgent:
        entries = dict(info)
        common = entries.pop("__common__", {})
        return infos_by_agent({**common, **entries}, self.possible_agents)

    def _require_agents(self, what: str, values: Any) -> None:
        if not (isinstance(values, Mapping) and values.keys() <= self.action_spaces.keys()):
            given = list(values) if isinstance(values, Mapping) else values
            raise ValueError(
                f"the environment's {what} must be a dict by agent, of the possible_agents "
                f"{self.possible_agents!r:.200}, got {given!r:.200}"
            )


def _flags(agent: Hashable, terminateds: Any, truncateds: Any) -> tuple[bool, bool]:
    """An agent's `terminated` and `truncated`.

    Its own flags come first: many set `terminateds["__all__"]` at any end, a time limit included.
    """
    key = agent if _flag(terminateds, agent) or _flag(truncateds, agent) else _ALL
    return _flag(terminateds, key), _flag(truncateds, key)


def _flag(flags: Any, key: Hashable) -> bool:
    if isinstance(flags, Mapping):
        return bool(flags.get(key))
    return key == _ALL and bool(flags)  # Gymnasium's `TimeLimit` puts one flag in place of the dict


def _possible_agents(env: Any) -> list[Hashable]:
    listed = list(getattr(env, "possible_agents", None) or ())
    unordered = getattr(env, "_agent_ids", None)
    if unordered and (not listed or set(listed) == set(unordered)):
        # RLlib lists these in the order of a set, which differs from one process to the next.
        return sorted(unordered, key=lambda agent: (len(str(agent)), str(agent)))
    spaces = getattr(env, "action_spaces", None) or getattr(env, "action_space", None)
    if not listed and isinstance(spaces, Mapping):
        return list(spaces)
    return listed or list(getattr(env, "agents", None) or ())


def _space(env: Any, kind: str, agent: Hashable) -> Space[Any]:
    """An agent's space of this kind, "observation" or "action"."""
    if hasattr(env, f"get_{kind}_space"):
        space = getattr(env, f"get_{kind}_space")(agent)
    else:
        spaces: Any = getattr(env, f"{kind}_spaces", None) or getattr(env, f"{kind}_space", None)
        is_by_agent = isinstance(spaces, Mapping) and agent in list(spaces)
        space = spaces[agent] if is_by_agent else spaces
    if not isinstance(space, Space):
        raise ValueError(
            f"{type(env).__name__} has no Gymnasium {kind} space for the agent {agent!r}: set "
            f"{kind}_spaces to a dict with one for each agent"
        )
    return space
