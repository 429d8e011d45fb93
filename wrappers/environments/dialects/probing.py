"""A trial reset or step, where the spaces would suit a single agent as well as a team."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from marlpe.wrappers.environments.older import checked_reset, checked_step


def pays_several(env: Any) -> bool:
    """Whether a Gymnasium environment has a reward for each part of its action."""
    try:
        return _gives_several_rewards(env)
    except Exception:
        # It may only dislike the action. As a team of one it is still refused if it pays several,
        # and any real fault shows again.
        return False


def observes_by_agent(env: Any, agents: Any) -> bool:
    """Whether a reset gives a dict with observations for some of these agents."""
    observations, _ = checked_reset(env, seed=0)
    return isinstance(observations, Mapping) and set(observations) <= set(agents)


def _gives_several_rewards(env: Any) -> bool:
    observation, info = checked_reset(env, seed=0)
    spaces = env.action_space
    if isinstance(spaces, Mapping):
        if set(observation) < set(spaces):  # some wait for their turn
            return True
        action: Any = {key: any_action(space) for key, space in spaces.items()}
    else:
        masks = info.get("action_mask", [None] * len(spaces))
        action = tuple(map(any_action, spaces, masks))
    _, reward, _, _, info = checked_step(env, action)
    reward = info.get("agents_rewards", reward)
    return isinstance(reward, Mapping) or np.shape(reward)[:1] == (len(spaces),)


def any_action(space: Any, mask: Any = None) -> Any:
    """An action for a trial step, the same every time."""
    space = deepcopy(space)  # it holds a generator
    space.seed(0)
    return space.sample(None if mask is None else np.asarray(mask, np.int8))
