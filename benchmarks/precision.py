"""The episodes and the time that the critic saves: two tables of docs/measurements.md.

It needs the policy that examples/ppo_navigation.py saves, and takes about five minutes on one core.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import torch
from interfaces import copies_loop, sampled
from scipy import stats
from timing import heading, row

import marlpe

SPREAD = "mpe/simple_spread"
MPE = ("simple", "simple_spread", "simple_push", "simple_adversary", "simple_speaker_listener")
TASKS = (*(f"mpe/{name}" for name in MPE), "CartPole-v1", "Pendulum-v1")


def trained_actor(path):
    """The example's shared actor, for observations (..., 18)."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    from ppo_navigation import Actors

    class Shared(Actors):
        def forward(self, inputs):
            return super().forward(inputs.reshape(-1, 1, 18)).reshape(*inputs.shape[:-1], 5)

    actor = Shared(n_inputs=18, n_actors=1)
    actor.load_state_dict(torch.load(path))
    return actor


def timed(run):
    before = process_time()
    return run(), process_time() - before


def gains(name, policy, gamma, n_seeds):
    """How many times fewer episodes give the same width, discounted and not: the mean of seeds."""
    run = partial(marlpe.evaluate, name, policy, gamma=gamma, episodes=1000, progress=False)
    reports = [run(seed=seed) for seed in range(n_seeds)]
    saved = [[report.episodes_saved(), report.episodes_saved(False)] for report in reports]
    return 1 + np.mean(saved, axis=0) / 1000


def episodes_saved(actor, n_seeds):
    title = "Times fewer episodes for the same width, at 1,000"
    heading(title, "task", "policy", "gamma", "discounted", "undiscounted")
    for sample in (False, True):
        of_ppo = gains(SPREAD, marlpe.TorchPolicy(actor, sample=sample), 0.95, n_seeds)
        row(SPREAD, "PPO, sampled" if sample else "PPO, greedy", 0.95, *of_ppo.round(1))
    of_all = []
    for name in TASKS:
        of_all.append(gains(name, "random", 0.99, n_seeds))
        row(name, "random", 0.99, *of_all[-1].round(1))
    row("median", "random", 0.99, *np.median(of_all, axis=0).round(1))


def time_saved(actor, episodes):
    title = f"The time to the precision that {episodes:,} episodes give without a critic"
    heading(title, "task", "beside", "its seconds", "episodes with the critic", "times as fast")

    def race(name, policy, rival, returns, seconds):
        precision = stats.t.ppf(0.975, len(returns) - 1) * stats.sem(returns)
        run = partial(marlpe.evaluate, name, policy, precision=precision, progress=False)
        report, own_seconds = timed(run)
        row(name, rival, f"{seconds:.1f}", report.episodes, f"{seconds / own_seconds:.2f}")

    marlpe.evaluate(SPREAD, episodes=60, progress=False)  # which compiles and imports
    loop = partial(copies_loop, SPREAD, partial(sampled, actor), episodes)
    race(SPREAD, marlpe.TorchPolicy(actor, sample=True), "PPO in the 32-copy loop", *timed(loop))
    for name in TASKS:
        plain = partial(marlpe.evaluate, name, episodes=episodes, critic=None, progress=False)
        report, seconds = timed(plain)
        teams = (report, *report.teams.values())
        noisiest = max((team.episode_returns for team in teams), key=np.std)
        race(name, "random", "random, `critic=None`", noisiest, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path, nargs="?", default=Path("ppo/policy.pt"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=3000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    episodes_saved(trained_actor(options.policy), options.seeds)
    time_saved(trained_actor(options.policy), options.episodes)
