"""The rounds and messages of `agree`, and how its time grows with the agents."""

from time import process_time

import networkx as nx
import numpy as np

from marlpe.critics import ConsensusLSTD, Network

SEEDS = range(10)
GRAPHS = {
    "ring of 20": nx.cycle_graph(20),
    "10 x 10 grid": nx.grid_2d_graph(10, 10),
    "geometric, 300": nx.Graph(Network.geometric(300).laplacian),
    "scale-free, 1,000": nx.barabasi_albert_graph(1000, 2, seed=0),
    "karate club": nx.karate_club_graph(),
    "one-way ring of 100": nx.cycle_graph(100, nx.DiGraph),
}


def traffic(network, minimize="rounds"):
    values = np.random.default_rng(0).normal(size=(network.n_agents, 4))
    critic = ConsensusLSTD(network, 4, initial_weights=values)
    critic.agree(minimize=minimize)
    assert np.allclose(critic.weights, values.mean(axis=0), rtol=0, atol=1e-7)
    return critic.traffic


def most_rounds(network, **faults):
    return max(traffic(network.unreliable(**faults, seed=seed)).rounds for seed in SEEDS)


def seconds_on_a_grid(n_agents):
    """To plan and to agree, on a network that has done neither."""
    critic = ConsensusLSTD(Network.grid(n_agents), 4)
    start = process_time()
    critic.agree()
    return process_time() - start


if __name__ == "__main__":
    print(
        '| graph | diameter | rounds | messages | with `minimize="messages"` '
        "| rounds, 30% lost | rounds, up to 5 late |"
    )
    for name, graph in GRAPHS.items():
        network = Network(graph)
        quickest, fewest = traffic(network), traffic(network, "messages")
        cells = (
            name,
            nx.diameter(graph),
            quickest.rounds,
            f"{quickest.messages:,}",
            f"{fewest.messages:,} in {fewest.rounds} rounds",
            most_rounds(network, message_loss=0.3),
            most_rounds(network, delay=5),
        )
        print("|", " | ".join(map(str, cells)), "|")

    small, large = (min(seconds_on_a_grid(n) for _ in range(3)) for n in (10_000, 100_000))
    print(f"A grid of 10,000 takes {small:.3f} s, and one of 100,000 takes {large:.3f} s:")
    print(f"{large / small:.1f} times as long")
