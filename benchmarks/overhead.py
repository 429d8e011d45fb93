"""`evaluate` on mpe2, beside a bare loop that only steps the environment and reads its state.

The bare loop is timed with actions from `action_space.sample()`, and with actions drawn beforehand.
The sides take turns, and the best of three runs of each counts.
"""

import argparse
from functools import partial
from itertools import cycle
from timeit import timeit

import mpe2  # noqa: F401 - registers its ids
import numpy as np
import pettingzoo
from timing import heading, row

import marlpe


def bare(name, episodes, draws_each_step):
    env = pettingzoo.make("parallel", name)
    spaces = {agent: env.action_space(agent) for agent in env.possible_agents}

    def draw():
        return {agent: space.sample() for agent, space in spaces.items()}

    drawn = cycle([{agent: int(action) for agent, action in draw().items()} for _ in range(1000)])
    for episode in range(episodes):
        env.reset(seed=episode)
        env.state()
        while env.agents:
            env.step(draw() if draws_each_step else next(drawn))
            env.state()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["mpe/simple_spread"])
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    settings = {"gamma": 0.95, "episodes": options.episodes, "workers": options.workers}

    columns = "environment", "`evaluate`, s", "times the bare loop", "with actions drawn beforehand"
    heading(f"{options.episodes:,} episodes", *columns)
    for name in options.names:
        sides = [
            partial(marlpe.evaluate, name, progress=False, **settings),
            partial(bare, name, options.episodes, draws_each_step=True),
            partial(bare, name, options.episodes, draws_each_step=False),
        ]
        turns = [[timeit(side, "gc.enable()", number=1) for side in sides] for _ in range(3)]
        ours, sampled, drawn = np.min(turns, axis=0)
        row(name, f"{ours:.1f}", f"{ours / sampled:.2f}", f"{ours / drawn:.2f}")
