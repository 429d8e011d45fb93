"""The compiled dynamics of tabular tasks. One rule serves both `step` and whole rollouts."""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.compiling import kernel, rule
from marlpe._core.steps import Plan, Steps
from marlpe.envs.randomness import scramble, uniform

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
def _move(tables: Tables, state: int, actions: Integers, uniforms: Floats, paid: Floats) -> int:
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
    return _move(tables, state, actions, uniforms, paid)


@kernel
def roll_out(
    tables: Tables,
    start: Floats,  # (S,), cumulative
    policy: Floats,  # (S, N, A), cumulative
    seeds: tuple[int, int],  # the environment's and the policy's
    limit: int,
    position: Integers,  # the episode, time and state, carried from call to call
    count: int,
    episodes: int,
) -> tuple[Integers, Floats, Integers, Integers]:
    """The states, rewards, next states and times of `count` steps, or of `episodes` episodes."""
    n = policy.shape[1]
    states, next_states = np.empty(count, np.int64), np.empty(count, np.int64)
    rewards, times = np.empty((count, n)), np.empty(count, np.int64)
    actions, uniforms = np.empty(n, np.int64), np.empty(n + 1)
    episode, time, state = position
    t = 0
    while t < count and episode - position[0] < episodes:
        env_key, policy_key = scramble(seeds[0], episode), scramble(seeds[1], episode)
        if time == 0:
            state = draw(start, uniform(env_key, -1))
        for i in range(n):
            actions[i] = draw(policy[state, i], uniform(policy_key, time * n + i))
        for i in range(n + 1):
            uniforms[i] = uniform(env_key, time * (n + 1) + i)
        states[t], times[t] = state, time
        next_states[t] = state = _move(tables, state, actions, uniforms, rewards[t])
        t, time = t + 1, time + 1
        if tables.terminal[state] or time == limit:
            episode, time = episode + 1, 0
    position[0], position[1], position[2] = episode, time, state
    return states[:t], rewards[:t], next_states[:t], times[:t]


class Rollout:
    """The `Source` of a tabular task."""

    def __init__(self, tables: Tables, start: Floats, policy: Floats, plan: Plan) -> None:
        seeds = plan.env_seeds(range(1))[0], plan.policy_seed
        limit = 1 if plan.iid else plan.limit or 0
        self._task = tables, cumulate(start), cumulate(policy), seeds, limit
        self._terminal, self._limit, self._view = tables.terminal, limit, plan.view
        self.seek(0)

    def seek(self, episode: int) -> None:
        self._position = np.array([episode, 0, 0], dtype=np.int64)

    def take(self, count: int, episodes: int) -> Steps:
        states, rewards, next_states, times = roll_out(*self._task, self._position, count, episodes)
        terminated, present = self._terminal[next_states], np.ones(len(times), dtype=bool)
        ends = terminated | (times + 1 == self._limit)
        steps = Steps(states, rewards, next_states, terminated, ~present, present, times, ends)
        return steps.for_each(rewards.shape[1]) if self._view == "own" else steps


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
