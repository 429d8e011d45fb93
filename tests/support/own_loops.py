"""For comparing `evaluate` with a library's own loop, on the same seeds and actions."""

import zlib

import numpy as np
from numpy.testing import assert_allclose

from marlpe.wrappers.environments.opening import steppable
from marlpe.wrappers.rollout import seeds


def episode_seeds(count, n_copies=1):
    """The seeds of the first episodes of an evaluation with the default seed."""
    first = seeds.first_of_evaluation(0, n_copies)
    return range(first, first + count)


def scrambled(observation, n_actions):
    """An action that looks random, but follows from the observation."""
    return zlib.crc32(np.asarray(observation, np.float32).tobytes()) % n_actions


def agent_means(report):
    return [estimate.mean for estimate in report.agent_returns.values()]


def assert_same_returns(report, play):
    """`play(seed)` gives the agents' undiscounted returns in one episode of the library's loop."""
    returns = np.array([play(seed) for seed in episode_seeds(len(report.episode_returns))])
    assert returns.any(), "these episodes pay nothing, so they show nothing"
    assert_allclose(report.episode_returns, returns.mean(1), rtol=1e-5, atol=1e-6)
    assert_allclose(agent_means(report), returns.mean(0), rtol=1e-5, atol=1e-6)


def last_flags(env, actions):
    """The length of an episode with constant actions, and its first agent's last two flags."""
    env = steppable(env)
    env.reset(seed=0)
    length = 0
    while env.agents:
        _, _, terminated, truncated, _ = env.step(actions)
        length += 1
    first = env.possible_agents[0]
    return length, terminated[first], truncated[first]
