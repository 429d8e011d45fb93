"""Gymnasium environments side by side, one for each agent."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from marlpe._core.arrays import ByAgent
from marlpe._core.federated import Federated
from marlpe._core.quantity import limit_holders
from marlpe.wrappers.environments.gymnasium_team import GymnasiumTeam
from marlpe.wrappers.environments.mask_methods import find_mask_method, holds_mask, with_mask
from marlpe.wrappers.environments.opening import env_maker


class Federation(Federated):
    """A PettingZoo parallel environment in which each agent has a Gymnasium environment of its own.

    The environments are seeded independently, and each agent has its own flags. In a
    `FeatureStream` an agent whose episode ends starts again at once. Elsewhere it waits for the
    others, as PettingZoo demands, so an episode of the whole is one episode of each agent.

    Args:
        envs: an environment, an id or a function for each agent. Their observations must mean the
            same, since the agents learn one value function.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "federation_v0", "render_modes": []}

    def __init__(self, envs: Iterable[Any]) -> None:
        is_listing = isinstance(envs, Iterable) and not isinstance(envs, str)
        made = [_made(env) for env in envs] if is_listing else []
        if not made:
            raise ValueError(
                "envs must be a list with an environment, an id or a function for each agent, "
                f"such as ['FrozenLake-v1'] * 4; got {envs!r:.80}"
            )
        parts = [_Member(env) for env in made]
        if len({id(env.unwrapped) for env in made}) < len(made):
            raise ValueError(
                "two agents have the same environment object, and would move each other: make one "
                "for each, or repeat an id or a function"
            )
        _require_like_observations(made)
        super().__init__(made, parts)
        if all(env.render_mode == "rgb_array" for env in made):
            self.render_mode = "rgb_array"

    @property
    def continuing(self) -> bool:
        return super().continuing and not any(map(limit_holders, self.envs))

    def render(self) -> Any:
        """The agents' pictures side by side, if every environment gives one."""
        return np.hstack([env.render() for env in self.envs]) if self.render_mode else None

    def close(self) -> None:
        for env in self.envs:
            env.close()


class _Member(GymnasiumTeam):
    """One agent's environment. A mask that it offers by a method goes into the agent's info."""

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = super().reset(seed, options)
        if not hasattr(self, "_mask_method"):
            has_masks = holds_mask(*observations.values(), *infos.values())
            spaces = dict.fromkeys(self.agents, self.env.action_space)
            self._mask_method = find_mask_method(self, self.agents, spaces, has_masks)
        return observations, self._with_masks(infos)

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        *results, infos = super().step(actions)
        return *results, self._with_masks(infos)

    def _with_masks(self, infos: ByAgent) -> ByAgent:
        if not (self._mask_method and self.agents):
            return infos
        masks = self._mask_method.masks(self, self.agents, self.agents)
        return {agent: with_mask(infos[agent], mask) for agent, mask in masks.items()}


def _made(env: Any) -> Any:
    make = env_maker(env, None)
    return make() if make else env


def _require_like_observations(envs: list[gymnasium.Env[Any, Any]]) -> None:
    """Boxes may differ in their bounds, which often follow from a task's parameters."""
    first = envs[0].observation_space
    for place, env in enumerate(envs):
        space = env.observation_space
        are_boxes = all(isinstance(each, gymnasium.spaces.Box) for each in (first, space))
        if not (space.shape == first.shape if are_boxes else space == first):
            raise ValueError(
                f"agent_0 observes {first}, but agent_{place} observes {space}, so no one value "
                "function serves both: wrap the environments so that their observations are alike"
            )
