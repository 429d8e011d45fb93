"""A policy with a table in a tabular task, wholly in compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import kernel, rule
from marlpe._core.steps import CompiledRollout, RolloutSettings, Steps
from marlpe.envs.randomness import new_generator, next_uniform, scramble, seed_generator, uniform
from marlpe.envs.tabular.dynamics import Tables, cumulate, draw, move_inline


class TabularRollout(CompiledRollout):
    """Episodes that start with the chances `start`, (S,), and follow `policy`, (S, N, A)."""

    def __init__(
        self, tables: Tables, start: Floats, policy: Floats, settings: RolloutSettings
    ) -> None:
        self._tables = tables
        self._start = cumulate(start)
        self._policy = cumulate(policy)
        self._seeds = (settings.env_seeds(range(1))[0], settings.policy_seed)
        self._first = settings.first_seed or 0
        self._generator = None if settings.first_seed is None else new_generator()
        self._limit = 1 if settings.iid else settings.limit
        self._view = settings.view
        self._state = 0  # where the last steps led

    def steps_from(self, episode: int, time: int, count: int, episodes: int) -> Steps:
        place = (self._first + episode, time, self._state)
        states, rewards, next_states, times = _roll_out(
            self._tables,
            self._start,
            self._policy,
            self._seeds,
            self._generator,
            self._limit,
            place,
            count,
            episodes,
        )
        self._state = int(next_states[-1])
        terminated = self._tables.terminal[next_states]
        steps = Steps(
            states,
            rewards,
            next_states,
            terminated,
            truncated=np.zeros(len(times), dtype=bool),
            present=np.ones(len(times), dtype=bool),
            times=times,
            ends=terminated | (times + 1 == self._limit),
        )
        return steps.for_each(rewards.shape[1]) if self._view == "own" else steps

    def actions(self, episode: int, time: int, observations: Sequence[Any]) -> Integers:
        actions = np.empty(self._policy.shape[1], np.int64)
        number = self._first + episode
        _choose_once(self._policy, self._seeds[1], number, time, observations[0], actions)
        return actions


@rule
def _choose(policy: Floats, seed: int, episode: int, time: int, state: int, out: Integers) -> None:
    """Fill `out`, (N,), with the agents' actions."""
    key = scramble(seed, episode)
    for i in range(len(out)):
        out[i] = draw(policy[state, i], uniform(key, time * len(out) + i))


@kernel
def _choose_once(
    policy: Floats, seed: int, episode: int, time: int, state: int, out: Integers
) -> None:
    """`_choose`, for calls from Python."""
    _choose(policy, seed, episode, time, state, out)


@rule
def _next_number(generator: Any, key: int, position: int) -> float:
    """The environment's next random number: the generator's if there is one, or else by counter."""
    if generator is None:
        return uniform(key, position)
    return next_uniform(generator)


@kernel
def _roll_out(
    tables: Tables,
    start: Floats,  # (S,), cumulative
    policy: Floats,  # (S, N, A), cumulative
    seeds: tuple[int, int],  # the environment's and the policy's
    generator: Any,  # if given, the environment draws from it, seeded by the episode's number
    limit: int,
    place: tuple[int, int, int],  # the episode, time and state from which to go on
    count: int,
    episodes: int,
) -> tuple[Integers, Floats, Integers, Integers]:
    """The states, rewards, next states and times of `count` steps, or of `episodes` episodes."""
    n = policy.shape[1]
    states = np.empty(count, np.int64)
    rewards = np.empty((count, n))
    next_states = np.empty(count, np.int64)
    times = np.empty(count, np.int64)
    actions = np.empty(n, np.int64)
    uniforms = np.empty(n + 1)
    episode, time, state = place
    stop = episode + episodes
    row = 0
    while row < count and episode < stop:
        env_key = scramble(seeds[0], episode)
        if time == 0:
            if generator is not None:
                seed_generator(generator, episode)
            state = draw(start, _next_number(generator, env_key, -1))
        _choose(policy, seeds[1], episode, time, state, actions)
        for i in range(n + 1):
            uniforms[i] = _next_number(generator, env_key, time * (n + 1) + i)
        states[row] = state
        times[row] = time
        state = move_inline(tables, state, actions, uniforms, rewards[row])
        next_states[row] = state
        row += 1
        time += 1
        if tables.terminal[state] or time == limit:
            episode += 1
            time = 0
    return states[:row], rewards[:row], next_states[:row], times[:row]
