"""Every learner, view, network and feature map through the calls that users make, on odd sizes."""

import tracemalloc
from dataclasses import fields
from functools import partial

import networkx as nx
import numpy as np
from timing import heading, row, samples, seconds

from marlpe import FeatureStream
from marlpe.critics import ConsensusLSTD, ConsensusTD, Network
from marlpe.critics.catalogue import CRITICS
from marlpe.wrappers import features

LINEAR = {name: kind for name, kind in CRITICS.items() if name != "neural"}


def rate(run, count):
    """Thousands a second, where `run` handles `count`."""
    return f"{count / seconds(run, spell=0.15)[0] / 1e3:,.0f}"


def learners():
    small = Network(nx.barabasi_albert_graph(13, 2, seed=0))
    large = Network.geometric(300)
    cases = {
        "13, 11": (small, 11, {}),
        "own view": (small, 11, {"view": "own", "step_size": 0.01}),
        "traces": (small, 11, {"lam": 0.8}),
        "average reward": (small, 11, {"average_reward": True}),
        "failing links": (small.unreliable(link_failure=0.2), 11, {"allow_bias": True}),
        "lost messages": (small.unreliable(message_loss=0.2), 11, {"allow_bias": True}),
        "300, 70": (large, 70, {}),
    }
    heading("`update`, thousands of samples a second", "learner", *cases)
    for name, kind in LINEAR.items():
        cells = []
        for network, d, settings in cases.values():
            if name == "tdc" and "average_reward" in settings:
                cells.append("")
                continue
            count = 100_000 // (1 + network.n_agents) + 300
            known = {field.name for field in fields(kind)}
            critic = kind(network, d, **{key: settings[key] for key in known & set(settings)})
            arrays = samples(count, network.n_agents, d, critic.view)
            cells.append(rate(partial(critic.update, *arrays), count))
        row(name, *cells)


def agreements():
    heading(
        "`agree` and `advantages`, d = 16",
        "network",
        "rounds",
        "`agree`, ms",
        "1,000 steps' advantages, ms",
    )
    ring = Network.ring(20)
    networks = {
        "ring of 20": ring,
        "the same, 30% lost": ring.unreliable(message_loss=0.3),
        "geometric, 300": Network.geometric(300),
        "directed, 50": Network(nx.gnp_random_graph(50, 0.15, seed=1, directed=True)),
    }
    for name, network in networks.items():
        critic = ConsensusLSTD(network, 16)
        arrays = samples(1000, network.n_agents, 16)

        def agree(critic=critic, arrays=arrays):
            critic.update(*(array[:20] for array in arrays))
            critic.agree()

        agree()
        rounds = critic.traffic.rounds
        times = seconds(agree, partial(critic.advantages, *arrays, share=True), spell=0.2)
        row(name, rounds, *(f"{each * 1e3:.2f}" for each in times))


def streams():
    heading(
        "`take`, thousands of steps a second", "task and features", "d", "shared view", "own view"
    )
    for task, name, chosen in [
        ("synthetic", "default", None),
        ("navigation", "default", None),
        ("navigation", "`navigation()`", features.navigation()),
        ("navigation", "`Flattened()`", features.Flattened()),
        ("navigation", "`Polynomial()`", features.Polynomial()),
        ("navigation", "`RandomFourier()`", features.RandomFourier()),
        ("navigation", "`Tiles()`", features.Tiles()),
    ]:
        views = ["shared"] if name == "`navigation()`" else ["shared", "own"]
        made = [FeatureStream(f"marlpe/{task}", features=chosen, view=view) for view in views]
        cells = [rate(partial(stream.take, 5000), 5000) for stream in made]
        if "own" not in views:
            cells.append("")
        row(f"{task}, {name}", made[0].n_features, *cells)


def cost(kind, count, n_agents, d):
    """The seconds and peak bytes of building a critic's state and learning, beyond the samples."""
    network = Network.k_regular(n_agents)
    arrays = samples(count, n_agents, d)
    run = partial(kind(network, d).update, *arrays)
    (time,) = seconds(run, spell=0.3)
    tracemalloc.start()
    kind(network, d).update(*arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([time, peak])


def growth():
    heading(
        "Growth from 4,000 samples, 100 agents and 32 features: time; memory",
        "learner",
        "10 x samples",
        "10 x agents",
        "10 x features",
    )
    larger = [(40_000, 100, 32), (4000, 1000, 32), (4000, 100, 320)]
    for kind in (ConsensusTD, ConsensusLSTD):
        first = cost(kind, 4000, 100, 32)
        grown = (cost(kind, *sizes) / first for sizes in larger)
        row(kind.__name__, *(f"{time:.1f}; {memory:.1f}" for time, memory in grown))


if __name__ == "__main__":
    learners()
    agreements()
    streams()
    growth()
