"""The compiled dynamics of tabular tasks. One rule serves both `step` and whole rollouts."""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.numerics.compiling import kernel, rule
from marlpe.envs.randomness import uniform

# How a mean reward is found. With HASHED it is a random share of the table's entry, which is
# derived from the state, the joint action and the agent, and so needs no table of its own.
BY_OWN_ACTION, BY_JOINT_ACTION, HASHED = range(3)


class Tables(NamedTuple):
    """A task. An action axis of length 1 means that actions make no difference."""

    cumulative: Floats  # (S, joint actions, S): running sums of the transition probabilities
    rewards: Floats  # (S, own or joint actions, N)
    reward_kind: int  # BY_OWN_ACTION, BY_JOINT_ACTION or HASHED
    hash_seed: int
    noise: float  # rewards are uniform within this distance of their means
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
        if cumulative[middle] <= level:
            low = middle + 1
        else:
            high = middle
    return low


@rule
def _hashed(seed: int, state: int, joint: int, agent: int) -> float:
    """A fixed number in [0, 1) for each state, joint action below 2^32, and agent below 32."""
    return uniform(seed, (state << 37) | (joint << 5) | agent)


@rule
def move_inline(
    tables: Tables, state: int, actions: Integers, uniforms: Floats, rewards: Floats
) -> int:
    """Fill `rewards`, (N,), and return the next state. Uses N + 1 uniforms."""
    joint = 0  # the number of the joint action, where a table needs it
    if tables.reward_kind != BY_OWN_ACTION or tables.cumulative.shape[1] > 1:
        for i in range(len(actions)):
            joint = joint * tables.n_actions[i] + actions[i]
    for i in range(len(actions)):
        column = joint if tables.reward_kind == BY_JOINT_ACTION else actions[i]
        mean = tables.rewards[state, min(column, tables.rewards.shape[1] - 1), i]
        if tables.reward_kind == HASHED:
            mean *= _hashed(tables.hash_seed, state, joint, i)
        rewards[i] = mean + tables.noise * (2 * uniforms[i] - 1)
    row = tables.cumulative[state, min(joint, tables.cumulative.shape[1] - 1)]
    return draw(row, uniforms[len(actions)])


@kernel
def move(tables: Tables, state: int, actions: Integers, uniforms: Floats, rewards: Floats) -> int:
    """`move_inline`, for calls from Python."""
    return move_inline(tables, state, actions, uniforms, rewards)


@kernel
def mean_hashed(seed: int, state: int, joint_policy: Floats, n_agents: int) -> Floats:
    """Each agent's expected hashed number in one state, (N,), over all joint actions."""
    means = np.zeros(n_agents)
    for i in range(n_agents):
        total = 0.0
        for joint in range(len(joint_policy)):
            total += joint_policy[joint] * _hashed(seed, state, joint, i)
        means[i] = total
    return means
