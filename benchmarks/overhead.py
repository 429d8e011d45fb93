"""`evaluate` on mpe2, beside a bare loop that only steps the environment and reads its state.

The bare loop's actions are drawn beforehand. The two sides take turns, and the best of each counts.
"""

import argparse
from time import perf_counter

import mpe2  # noqa: F401 - registers its ids
import numpy as np
import pettingzoo

import marlpe


def bare(name, episodes):
    env = pettingzoo.make("parallel", name)
    counts = [env.action_space(agent).n for agent in env.possible_agents]
    actions = np.random.default_rng(0).integers(counts, size=(1000, len(counts))).tolist()
    step = 0
    for episode in range(episodes):
        env.reset(seed=episode)
        env.state()
        while env.agents:
            env.step(dict(zip(env.agents, actions[step % 1000], strict=True)))
            env.state()
            step += 1


def seconds(function, *arguments, **options):
    start = perf_counter()
    function(*arguments, **options)
    return perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["mpe/simple_spread"])
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()

    print("| environment | bare loop, s | `evaluate`, s | ratio |\n|---|---|---|---|")
    for name in options.names:
        settings = {"gamma": 0.95, "episodes": options.episodes, "workers": options.workers}
        turns = [
            (
                seconds(bare, name, options.episodes),
                seconds(marlpe.evaluate, name, progress=False, **settings),
            )
            for _ in range(3)
        ]
        theirs, ours = np.min(turns, axis=0)
        print(f"| {name} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |", flush=True)
