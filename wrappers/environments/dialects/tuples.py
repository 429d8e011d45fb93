"""Gymnasium environments with a part of a `Tuple` for each agent, such as lbforaging and rware."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Tuple

from marlpe.wrappers.environments.adapter import find_method
from marlpe.wrappers.environments.dialects import lbforaging
from marlpe.wrappers.environments.dialects.lists import ListAdapter, ListStep, numbered
from marlpe.wrappers.environments.dialects.probing import pays_several
from marlpe.wrappers.environments.older import checked_reset, checked_step


def accepts(env: Any) -> bool:
    """Whether the parts belong to agents. One agent may also see and do several things at once."""
    if not has_parts(env):
        return False
    counts = [getattr(env.unwrapped, name, None) for name in ("n_agents", "num_agents")]
    return len(env.action_space) in counts or pays_several(env)


def adapt(env: Any) -> "TupleAdapter":
    return TupleAdapter(env)


def has_parts(env: Any) -> bool:
    """Whether observations and actions have equally many parts, in tuples or lists of spaces."""
    if not isinstance(env, gymnasium.Env):
        return False
    spaces: list[Any] = [getattr(env, name, None) for name in ("observation_space", "action_space")]
    if not all(isinstance(space, Tuple | list | tuple) for space in spaces):
        return False
    return len(spaces[0]) == len(spaces[1])


class TupleAdapter(ListAdapter):
    """Agent i has part i. A single reward goes to all, unless the info has `agents_rewards`."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, numbered(env.observation_space), numbered(env.action_space))
        self._read_masks = find_method(env, "get_avail_actions")
        self._clear_board = lbforaging.board_clearer(env)

    def _reset(self, seed: int | None, options: Any) -> tuple[Sequence[Any], Mapping[Any, Any]]:
        self._clear_board()
        return checked_reset(self.env, seed, options)

    def _step(self, actions: list[Any]) -> ListStep:
        outcome = ListStep(*checked_step(self.env, tuple(actions)))
        own_rewards = outcome.info.get("agents_rewards")
        if own_rewards is None or np.ndim(outcome.reward) > 0:
            return outcome
        _require_agreement(outcome.reward, own_rewards)
        return outcome._replace(reward=own_rewards)

    def _masks(self, info: Mapping[Any, Any]) -> Any:
        if "action_mask" in info:
            return info["action_mask"]
        return self._read_masks() if self._read_masks else None


def _require_agreement(reward: float, own_rewards: Sequence[float]) -> None:
    """A wrapper that changes the reward, or adds up several steps', leaves the info behind."""
    if not np.isclose(reward, [np.mean(own_rewards), np.sum(own_rewards)], atol=1e-6).any():
        raise ValueError(
            f"the reward is {reward:g}, which is neither the mean nor the sum of the agents' own "
            f"in info['agents_rewards'], {np.asarray(own_rewards).tolist()!r:.200}: let the "
            "wrapper that changes it change those too, or pass GymnasiumTeam(env) to score that "
            "one reward"
        )
