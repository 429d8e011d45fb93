"""The compiled dynamics of tabular tasks. One rule serves both `step` and whole rollouts."""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.compiling import kernel, rule
from marlpe.envs.randomness import uniform

# How the middle axis of the table of rewards is read.
BY_OWN_ACTION, BY_JOINT_ACTION, HASHED = range(3)


class Tables(NamedTuple):
    """A task. An action axis of length 1 means that actions make no difference."""

    cumulative: Floats  # (S, joint actions, S): running sums of the transition probabilities
    rewards: Floats  # (S, own or joint actions, N); when HASHED, the upper ends of their ranges
    reading: int
    salt: int  # the seed of hashed rewards
    noise: float
    n_actions: Integers  # (N,)
    terminal: Flags  # (S,)


def cumulate(probabilities: Floats) -> Floats:
    """Running sums along the last axis that end at exactly 1."""
    sums = probabilities.cumsum(-1)
    return np.ascontiguousarray(sums / sums[..., -1:])


@rule
def draw(cumulative: Floats, level: float) -> int:
    """The first outcome whose running sum exceeds `level`."""
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cumulative[middle] <= level else (low, middle)
    return low


@rule
def _hashed(salt: int, state: int, joint: int, agent: int) -> float:
    return uniform(salt, (state << 32 | joint) << 5 | agent)


@rule
def move_inline(
    tables: Tables, state: int, actions: Integers, uniforms: Floats, paid: Floats
) -> int:
    """Fill the rewards `paid`, (N,), and return the next state. Uses N + 1 uniforms."""
    joint = 0
    if tables.reading != BY_OWN_ACTION or tables.cumulative.shape[1] > 1:
        for i in range(len(actions)):
            joint = joint * tables.n_actions[i] + actions[i]
    for i in range(len(actions)):
        column = joint if tables.reading == BY_JOINT_ACTION else actions[i]
        mean = tables.rewards[state, min(column, tables.rewards.shape[1] - 1), i]
        if tables.reading == HASHED:
            mean *= _hashed(tables.salt, state, joint, i)
        paid[i] = mean + tables.noise * (2 * uniforms[i] - 1)
    row = tables.cumulative[state, min(joint, tables.cumulative.shape[1] - 1)]
    return draw(row, uniforms[len(actions)])


@kernel
def move(tables: Tables, state: int, actions: Integers, uniforms: Floats, paid: Floats) -> int:
    return move_inline(tables, state, actions, uniforms, paid)


@kernel
def mean_hashed(salt: int, state: int, joint_policy: Floats, n_agents: int) -> Floats:
    """Each agent's expected hashed number in one state, over all joint actions."""
    means = np.zeros(n_agents)
    for i in range(n_agents):
        total = 0.0
        for joint in range(len(joint_policy)):
            total += joint_policy[joint] * _hashed(salt, state, joint, i)
        means[i] = total
    return means
