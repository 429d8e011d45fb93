"""How often the interval of `estimate()` holds the true value: a table of docs/measurements.md.

It takes about ten minutes.
"""

import argparse

import gymnasium
import numpy as np
from timing import heading, row

from marlpe import evaluate
from marlpe.envs import TabularMDP

N_SEEDS = 400
GAMMA = 0.9


class Skewed(gymnasium.Env):
    """Two steps from a normal start x. Each pays exp(x) times the action, 0 or 1, and noise."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)
    step_mean = np.exp(0.5 * 0.7**2) / 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.normal(0, 0.7, 1), 0
        return self.x, {}

    def step(self, action):
        self.time += 1
        reward = np.exp(self.x[0]) * action + self.np_random.normal(0, 0.2)
        return self.x, reward, False, self.time == 2, {}


def useless(states):
    """Forty numbers that tell the episodes apart, and nothing else."""
    return np.sin(1e6 * states * np.arange(1, 41))


def sticky_chain():
    """Ten states that are seldom left, so the start decides much."""
    rewards = np.random.default_rng(0).exponential(size=(10, 2))
    return TabularMDP(0.9 * np.eye(10) + 0.01, rewards, reward_noise=0.3)


def cases():
    """Each has a name, an environment, settings, the true values, and a precision."""
    truths = Skewed.step_mean * np.array([1 + GAMMA, 2])
    yield "skewed starts and random actions", Skewed, {}, truths, 0.08
    yield "the same, with useless features", Skewed, {"features": useless}, truths, 0.15
    chain = sticky_chain()
    truths = [evaluate(chain, gamma=each, horizon=5, episodes=1).exact for each in (GAMMA, 1)]
    yield "a tabular task", chain, {"horizon": 5}, truths, 0.15


def cell(env, settings, truths):
    covered, gains, episodes = [], [], []
    for seed in range(N_SEEDS):
        report = evaluate(env, gamma=GAMMA, seed=seed, progress=False, **settings)
        _, lows, highs = np.transpose([report.estimate(), report.estimate(discounted=False)])
        covered.append((lows <= truths) & (truths <= highs))
        gains.append(1 + report.episodes_saved() / report.episodes)
        episodes.append(report.episodes)
    text = f"{np.mean(covered, axis=0).min():.1%} ({np.mean(gains):.1f})"
    return f"{text}, at {np.mean(episodes):.0f}" if "precision" in settings else text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only tasks with this in their name")
    pattern = parser.parse_args().pattern
    title = f"The worse of both estimates over {N_SEEDS} seeds, and the mean gain in episodes"
    heading(title, "task", "30 episodes", "200", "1,000", "`precision=`")
    for name, env, settings, truths, precision in cases():
        if pattern in name:
            budgets = [*({"episodes": n} for n in (30, 200, 1000)), {"precision": precision}]
            row(name, *(cell(env, settings | budget, truths) for budget in budgets))
