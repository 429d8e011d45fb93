"""How often the 95% interval of `evaluate` holds the true value: a table of docs/measurements.md.

FrozenLake8x8 takes about half an hour, and all else two minutes.
"""

import argparse

import gymnasium
import numpy as np
from scipy import stats
from timing import heading, row

from marlpe import evaluate
from marlpe.envs import TabularMDP

N_SEEDS = 400


class OneDraw(gymnasium.Env):
    """One step, which pays `draw(generator)`."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, draw):
        self.draw = draw

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.draw(self.np_random)), True, False, {}


def cases():
    """Each has a name, an environment, settings, and the true value unless `exact` gives it."""
    for chance in (0.01, 0.05, 0.99):
        env = OneDraw(lambda rng, chance=chance: rng.random() < chance)
        for episodes in (20, 100, 800):
            yield f"{chance:.0%} succeed, {episodes} episodes", env, {"episodes": episodes}, chance
    hundred = {"episodes": 100}
    yield "normal, 100 episodes", OneDraw(lambda rng: rng.normal()), hundred, 0
    yield "lognormal, 100 episodes", OneDraw(lambda rng: rng.lognormal()), hundred, np.exp(0.5)
    moves = [[0.6, 0.3, 0.1], [0.3, 0.5, 0.2], [0.3, 0.3, 0.4]]
    episodic = TabularMDP(moves, [[0, 1], [3, 2], [-1, 0]], terminal=[2], reward_noise=1)
    yield "three states with an end, 600 steps", episodic, {"gamma": 0.9, "steps": 600}, None
    yield "synthetic, continuing, defaults", "marlpe/synthetic", {}, None
    yield "FrozenLake8x8, defaults", "FrozenLake8x8", {}, None


def cells(env, settings, truth):
    covered, widths, students = [], [], []
    for seed in range(N_SEEDS):
        report = evaluate(env, seed=seed, progress=False, **settings)
        _, low, high = report.monte_carlo
        covered.append(low <= (report.exact if truth is None else truth) <= high)
        widths.append(high - low)
        students.append(2 * stats.t.ppf(0.975, report.episodes - 1) * stats.sem(report.returns))
    return f"{np.mean(covered):.1%}", f"{np.mean(widths) / np.mean(students):.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only tasks with this in their name")
    pattern = parser.parse_args().pattern
    heading(f"Intervals over {N_SEEDS} seeds", "task", "covered", "width against Student's t")
    for name, *case in cases():
        if pattern in name:
            row(name, *cells(*case))
