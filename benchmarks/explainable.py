"""How much of the variance of returns could any critic explain, under the random policy?

An episode is played again from its seed up to a random step, and from there with fresh random
numbers, for the environment and the policy alike. The two returns from that step differ only by
luck, so the share that the past explains is one minus half their mean squared difference, over the
variance. A critic that sees less than the whole past, such as the cards to come, explains less.

Needs the `dev` extra. docs/measurements.md quotes its table.
"""

import argparse

import numpy as np
from scipy.signal import lfilter
from timing import heading, row

from marlpe.wrappers.environments.opening import env_maker, opened, steppable

GAMMA = 0.99
PAIRS = {
    "mpe/simple_spread": 1000,
    "mpe/simple_tag": 1500,
    "mpe/collect_treasure": 300,
    "classic/tictactoe": 5000,
    "butterfly/knights_archers_zombies": 200,
    "butterfly/cooperative_pong": 150,
    "butterfly/pistonball": 30,
}


def generators(env):
    """Those of the game itself, and of mpe2's world."""
    holders = env.unwrapped, getattr(env.unwrapped, "world", env.unwrapped)
    held = [value for each in holders for value in vars(each).values()]
    return [value for value in held if isinstance(value, np.random.Generator)]


def play(name, seed, branch=None):
    """Each agent's return from each step, (T, N). From step `branch` on, all luck is new."""
    # A new environment, since a reset leaves some timers running.
    with opened(env_maker(name, None)) as env:
        rewards = rewards_of(steppable(env), seed, branch)
    return lfilter([1], [1, -GAMMA], rewards[::-1], axis=0)[::-1]


def rewards_of(env, seed, branch):
    observations, _ = env.reset(seed=seed)
    spaces = {agent: env.action_space(agent) for agent in env.possible_agents}
    rewards = []
    while env.agents:
        time = len(rewards)
        if time in (0, branch):
            rng = np.random.default_rng([seed, 1 + (time == branch)])
            for space in spaces.values():
                space.seed(int(rng.integers(2**32)))
        if time == branch:
            for generator in generators(env):
                generator.bit_generator.advance(2**64)
        actions = {}
        for agent in getattr(env, "agents_to_act", env.agents):
            seen = observations[agent]
            actions[agent] = spaces[agent].sample(
                seen["action_mask"] if type(seen) is dict else None
            )
        observations, paid, *_ = env.step(actions)
        rewards.append([paid.get(agent, 0.0) for agent in spaces])
    return rewards


def explainable(first, second, lengths):
    """From pairs of returns. One step stands for all of its episode's, as many as its length."""
    mean = np.average((first + second) / 2, weights=lengths)
    return 1 - lengths @ (first - second) ** 2 / (
        lengths @ ((first - mean) ** 2 + (second - mean) ** 2)
    )


def cells(name, n_pairs):
    """An environment's row: for all agents, or for the first in a zero-sum game."""
    rng = np.random.default_rng(0)
    first, second, lengths = [], [], []
    for seed in range(n_pairs):
        returns = play(name, seed)
        step = rng.integers(len(returns))
        first.append(returns[step])
        second.append(play(name, seed, branch=step)[step])
        lengths.append(len(returns))
    returns = np.array([first, second])
    pairs = returns.mean(-1) if returns.sum(-1).any() else returns[..., 0]
    columns = np.vstack([pairs, lengths])
    resampled = [explainable(*rng.choice(columns, n_pairs, axis=1)) for _ in range(1000)]
    low, high = np.quantile(resampled, [0.025, 0.975])
    return name, f"{n_pairs:,}", f"{explainable(*columns):.2f} ({low:.2f} to {high:.2f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--pairs", type=int, help="of episodes, for each environment")
    options = parser.parse_args()
    heading("The most that a critic could explain", "environment", "pairs", "share (95%)")
    for name in options.names or PAIRS:
        row(*cells(name, options.pairs or PAIRS.get(name, 1000)))
