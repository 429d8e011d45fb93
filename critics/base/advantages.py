"""Generalized advantage estimates, from any critic's values.

    delta_t = r_t + gamma V(next state) - V(state)      with no V(next state) after termination
    A_t     = delta_t + gamma lambda A_(t+1)            with no A_(t+1) after either flag

A is linear in rewards and values, so the mean of the agents' advantages is the team's.
"""

import numpy as np

from marlpe._core.arrays import Flags, Floats
from marlpe._core.numerics.compiling import kernel
from marlpe.critics.rules.direction import td_error


@kernel
def gae(
    rewards: Floats,
    values: Floats,
    next_values: Floats,
    terminated: Flags,
    truncated: Flags,
    gamma: float,
    lam: float,
) -> Floats:
    """Each agent's advantages, (T, B, N), with flags as `Samples` has them."""
    n_steps, n_copies, n_agents = rewards.shape
    advantages = np.empty(rewards.shape)
    later = np.zeros((n_copies, n_agents))  # A_(t+1)
    for t in range(n_steps - 1, -1, -1):
        for b in range(n_copies):
            for i in range(n_agents):
                viewer = i if terminated.shape[2] > 1 else 0
                discount = 0.0 if len(terminated) and terminated[t, b, viewer] else gamma
                decay = 0.0 if len(truncated) and truncated[t, b, viewer] else discount * lam
                value_change = discount * next_values[t, b, i] - values[t, b, i]
                later[b, i] = td_error(rewards[t, b, i], value_change) + decay * later[b, i]
                advantages[t, b, i] = later[b, i]
    return advantages


def active_next(active: Flags, truncated: Flags) -> Flags:
    """Who is there after each step. Where the recording stops, it is those who were before."""
    following = np.concatenate([active[1:], active[-1:]])
    return np.where(truncated, active, following) if len(truncated) else following
