"""What all environments share that stand between marlpe and one of the user's."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from gymnasium.spaces import Space
from pettingzoo import ParallelEnv

from marlpe._core.arrays import ByAgent


class EnvAdapter(ParallelEnv):
    """An environment of another form, `env`, as a PettingZoo parallel one.

    It answers to `unwrapped` and `spec` as `env` does, so that a report names the user's own.
    """

    def __init__(self, env: Any, observation_spaces: ByAgent, action_spaces: ByAgent) -> None:
        self.env = env
        self.possible_agents = list(action_spaces)
        self.agents: list[Hashable] = []
        self.observation_spaces = observation_spaces
        self.action_spaces = action_spaces
        self.spec = getattr(env, "spec", None)
        self.metadata = {"name": type(self.unwrapped).__name__}
        self.render_mode = getattr(env, "render_mode", None)
        self.state_space = getattr(self.unwrapped, "state_space", None)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def observation_space(self, agent: Hashable) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: Hashable) -> Space[Any]:
        return self.action_spaces[agent]

    def state(self) -> Any:
        return own_state(self.env)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def own_state(env: Any) -> Any:
    """An environment's `state()` or `get_state()`. As in PettingZoo, it may not be implemented."""
    read = find_method(env, "state", "get_state")
    if read is None:
        raise NotImplementedError(f"{type(env).__name__} has no state()")
    return read()


def find_method(env: Any, *names: str) -> Any:
    """The first of these methods that an environment or one inside it has, or `None`."""
    for name in names:
        is_behind_wrappers = hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr(name)
        found = env.get_wrapper_attr(name) if is_behind_wrappers else getattr(env, name, None)
        if callable(found):
            return found
    return None


def infos_by_agent(info: Mapping[Any, Any], agents: Iterable[Hashable]) -> ByAgent:
    """Each agent's info: the entries that are for all, and those under its own name."""
    own = {agent: info.get(agent) or {} for agent in agents}
    common = {key: value for key, value in info.items() if key not in own}
    return {agent: {**common, **entries} for agent, entries in own.items()}
