"""SMAC's interface, which SMACv2 and the environments of PyMARL and EPyMARL follow."""

import inspect
from abc import ABC
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv

from marlpe._core.quantity import layers, limit_holders
from marlpe.wrappers.environments.dialects import lbforaging
from marlpe.wrappers.environments.dialects.lists import ListAdapter, ListStep, numbered
from marlpe.wrappers.environments.older import takes_argument

_METHODS = ("get_obs", "get_state", "get_avail_actions")


class SmacEnv(ABC):  # noqa: B024 - for `isinstance`, as those of `collections.abc` are
    """Any class with SMAC's methods. Its many copies share no base class."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return all(hasattr(other, name) for name in _METHODS)


def accepts(env: Any) -> bool:
    """Whether it has SMAC's methods, and is not stepped in Gymnasium's or PettingZoo's way."""
    if isinstance(env, AECEnv) or (isinstance(env, Env) and not hasattr(env, "get_env_info")):
        return False
    return all(hasattr(env, name) for name in _METHODS)  # a wrapper may only forward them


def adapt(env: Any) -> "SmacAdapter":
    return SmacAdapter(env)


class SmacAdapter(ListAdapter):
    """All agents get the team's reward, unless `step` gives one for each.

    A unit that has died stays an agent: its mask leaves it one action, and it shares the reward.
    """

    def __init__(self, env: Any) -> None:
        sizes = env.get_env_info() if hasattr(env, "get_env_info") else {}
        shapes, action_counts = _shapes_and_counts(env, sizes)
        observation_spaces = [Box(-np.inf, np.inf, shape, np.float32) for shape in shapes]
        action_spaces = [Discrete(count) for count in action_counts]
        super().__init__(env, numbered(observation_spaces), numbered(action_spaces))
        # StarCraft is seeded once, at its launch. Its `seed()` only tells that seed, and EPyMARL's
        # wrappers fail when they pass it another.
        self._takes_seeds = not any(map(_only_tells_seed, layers(env)))
        self._reset_takes_seed = takes_argument(env.reset, "seed")
        self._clear_board = lbforaging.board_clearer(env)
        # A limit that is in no attribute of the environment cannot be lifted.
        self._fixed_limit = None if limit_holders(env) else sizes.get("episode_limit")

    def state(self) -> Any:
        return self.env.get_state()

    def _reset(self, seed: int | None, options: Any) -> tuple[Sequence[Any], Mapping[Any, Any]]:
        self._clear_board()
        arguments = {}
        if seed is not None and self._takes_seeds:
            if self._reset_takes_seed:
                arguments["seed"] = seed
            elif callable(getattr(self.env, "seed", None)):
                with suppress(NotImplementedError):  # as the interface's base class has it
                    self.env.seed(seed)
        self.env.reset(**arguments)
        return self.env.get_obs(), {}

    def _step(self, actions: list[Any]) -> ListStep:
        result = self.env.step(actions)
        if len(result) == 3:
            reward, terminated, info = result
            truncated = False
        elif len(result) == 5:
            _, reward, terminated, truncated, info = result
        else:
            raise ValueError(
                "with SMAC's interface, step() must return (reward, terminated, info), or as in "
                "EPyMARL (observations, reward, terminated, truncated, info): got "
                f"{len(result)} values"
            )
        if info.get("episode_limit") or self._time + 1 == self._fixed_limit:
            truncated = np.logical_or(terminated, truncated)
        return ListStep(self.env.get_obs(), reward, terminated, truncated, info)

    def _masks(self, info: Mapping[Any, Any]) -> Any:
        return self.env.get_avail_actions()


def _shapes_and_counts(env: Any, sizes: Any) -> tuple[list[tuple[int, ...]], list[int]]:
    """The shape of each agent's observation, and the number of its actions."""
    if isinstance(sizes.get("obs_shape"), int | np.integer):  # a reset would launch StarCraft
        n_agents = sizes["n_agents"]
        return [(int(sizes["obs_shape"]),)] * n_agents, [sizes["n_actions"]] * n_agents
    env.reset()
    shapes = [np.shape(observation) for observation in env.get_obs()]
    return shapes, [len(mask) for mask in env.get_avail_actions()]


def _only_tells_seed(layer: Any) -> bool:
    method = getattr(layer, "seed", None)
    return inspect.ismethod(method) and not inspect.signature(method).parameters
