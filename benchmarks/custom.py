"""Users' schemes, in Python and compiled, beside the built-in `LocalTD`."""

from functools import partial
from time import perf_counter

import networkx as nx
import numpy as np
from timing import heading, row, samples, seconds

from marlpe.critics import CustomTD, LocalTD, Network

SIZES = [(13, 11, 1), (13, 11, 50), (300, 70, 1), (300, 70, 50)]


class Local(CustomTD):
    """the same scheme"""

    def learn(self, kept, g, step):
        return (kept[0] + step.size * g,)


class Momentum(CustomTD):
    """momentum"""

    keeps = ("weights", "velocity")
    momentum: float = 0.9

    def learn(self, kept, g, step):
        w, velocity = kept
        velocity = self.momentum * velocity + (1 - self.momentum) * g
        return w + step.size * velocity, velocity


class Adam(CustomTD):
    """Adam"""

    keeps = ("weights", "mean", "squares")

    def learn(self, kept, g, step):
        w, mean, squares = kept
        mean = 0.9 * mean + 0.1 * g
        squares = 0.999 * squares + 0.001 * g**2
        size = step.size * (1 - 0.999 ** (step.time + 1)) ** 0.5 / (1 - 0.9 ** (step.time + 1))
        return w + size * mean / (np.sqrt(squares) + 1e-8), mean, squares


class InPlace(Momentum):
    """momentum, in place"""

    def learn(self, kept, g, step):
        w, velocity = kept
        velocity *= self.momentum
        velocity += (1 - self.momentum) * g
        w += step.size * velocity
        return kept


class Clipped(CustomTD):
    """g clipped by its norm"""

    def learn(self, kept, g, step):
        lengths = np.linalg.norm(g, axis=1, keepdims=True)
        return (kept[0] + step.size * g / np.maximum(lengths, 1),)


class Noisy(CustomTD):
    """random noise, so in Python"""

    def learn(self, kept, g, step):
        return (kept[0] + step.size * (g + self.random(step) - 0.5),)


def pair(kind, n_agents, d, period):
    network = Network(nx.barabasi_albert_graph(n_agents, 2, seed=0))
    return [each(network, d, step_size=0.01, local_steps=period) for each in (kind, LocalTD)]


def warm_up(kind):
    """Seconds a sample in Python, and those of the longest call, which is one that compiles."""
    critic, _ = pair(kind, *SIZES[0])
    arrays, times = samples(2000, *SIZES[0][:2]), []
    while sum(times) < 8 and not (times and times[-1] < times[1 % len(times)] / 8):
        start = perf_counter()
        critic.update(*arrays)
        times.append(perf_counter() - start)
    return min(times[:5]) / 2000, max(times[1:])


if __name__ == "__main__":
    columns = (", ".join(map(str, size)) for size in SIZES)
    heading("Times as long as `LocalTD`", "scheme", "in Python, us", "longest call, s", *columns)
    for kind in (Local, Momentum, Adam, InPlace, Clipped, Noisy):
        in_python, longest = warm_up(kind)
        cells = []
        for n_agents, d, period in SIZES:
            arrays = samples(min(10_000, 5_000_000 // (n_agents * d)) // 50 * 50, n_agents, d)
            runs = (partial(critic.update, *arrays) for critic in pair(kind, n_agents, d, period))
            cells.append(f"{np.divide(*seconds(*runs, spell=0.3)):.1f}")
        row(kind.__doc__, f"{in_python * 1e6:.0f}", f"{longest:.1f}", *cells)
