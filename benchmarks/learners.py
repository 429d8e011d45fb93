"""What the corrected learners, push-sum and resending achieve on the synthetic task.

An error is the root mean square over agents of |w_i - w*| / |w*|, unless it says "worst".
Means are over 200 instances, with their 95% intervals.
"""

from functools import partial

import networkx as nx
import numpy as np

from marlpe import FeatureStream, Network
from marlpe.critics import (
    ConsensusLSTD,
    ConsensusTD,
    CorrectedLocalTD,
    LocalTD,
    PushSumTD,
    TrackingTD,
)
from marlpe.envs import SyntheticMDP, solve
from marlpe.estimators.intervals import estimate

INSTANCES = range(200)
RING = Network.ring(20)
LEARNERS = {
    "consensus": ConsensusTD,
    "local, K = 50": partial(LocalTD, local_steps=50),
    "tracking": TrackingTD,
    "corrected, K = 50": partial(CorrectedLocalTD, local_steps=50),
}


def distances(critic, target):
    return np.linalg.norm(critic.weights - target, axis=1) / np.linalg.norm(target)


def task(instance, n_samples=10_000):
    """An instance's samples, and its fixed point."""
    env = SyntheticMDP(instance=instance)
    samples = FeatureStream(env, features=env.features, seed=instance).take(n_samples)
    return samples, solve(env, gamma=0.99).fixed_point(env.features)


def print_errors(learners, network, n_samples, **settings):
    errors = {name: [] for name in learners}
    for instance in INSTANCES:
        samples, target = task(instance, n_samples)
        for name, make in learners.items():
            critic = make(network, 5, **settings)
            critic.update(samples)
            errors[name].append(np.sqrt(np.mean(distances(critic, target) ** 2)))
    for name, each in errors.items():
        mean, low, high = estimate(np.array(each))
        print(f"  {name}: {mean:.2%} ({low:.2%} to {high:.2%})")


def noise_free(make, network):
    """Each time step holds all ten states as copies, with expected rewards and next features."""
    rng = np.random.default_rng(0)
    features, moves = SyntheticMDP().features, rng.dirichlet(np.ones(10), 10)
    rewards, next_features = rng.uniform(0, 4, (10, 20)), moves @ features
    matrix = features.T @ (features - 0.9 * next_features)
    critic = make(network, 5, gamma=0.9, n_copies=10, step_size=0.1)
    critic.update(*(np.tile(a, (50_000, 1, 1)) for a in (features, rewards, next_features)))
    target = np.linalg.solve(matrix, features.T @ rewards.mean(1))
    return f"{np.linalg.norm(critic.weights - target, axis=1).max():.1e}"


def agreement(network, seed):
    batch, _ = task(seed)
    critic, central = ConsensusLSTD(network, 5), ConsensusLSTD(Network.path(1), 5)
    critic.update(batch)
    central.update(batch.features, batch.rewards.mean(1, keepdims=True), batch.next_features)
    critic.agree()
    central.agree()
    return critic.traffic.rounds, distances(critic, central.weights[0]).max()


if __name__ == "__main__":
    graphs = [RING, Network.grid(20), Network(nx.complete_bipartite_graph(10, 10))]
    print("Noise-free, step 0.1, 50,000 samples: worst |w_i - w*| on a ring, a grid and K(10, 10)")
    more = {"corrected, K = 20": CorrectedLocalTD}
    for name, make in (LEARNERS | more).items():
        print(f"  {name}:", *(noise_free(make, network) for network in graphs))

    print("10,000 samples on the ring, step 0.07")
    print_errors(LEARNERS, RING, 10_000, step_size=0.07)

    one_way = nx.cycle_graph(20, nx.DiGraph)
    one_way.add_edges_from([(3, 0), (6, 0), (9, 0)])
    directed = Network(one_way)
    print("100,000 samples on an unbalanced directed graph, step 0.01")
    learners = {"push-sum": PushSumTD, "consensus": ConsensusTD}
    print_errors(learners, directed, 100_000, step_size=0.01, allow_bias=True)

    print("LSTD against centralized LSTD, with a seed for each instance")
    for name, make in {
        "ring, 30% lost": lambda seed: RING.unreliable(message_loss=0.3, seed=seed),
        "ring, 30% failing": lambda seed: RING.unreliable(link_failure=0.3, seed=seed),
        "ring, pairwise gossip": lambda seed: RING.gossip(seed=seed),
        "directed": lambda seed: directed,
        "directed, 30% lost": lambda seed: directed.unreliable(message_loss=0.3, seed=seed),
    }.items():
        rounds, errors = np.transpose([agreement(make(seed), seed) for seed in INSTANCES])
        mean, low, high = estimate(rounds)
        print(
            f"  {name}: {mean:.1f} rounds ({low:.1f} to {high:.1f}), at most {rounds.max():.0f}; "
            f"worst error {errors.max():.0e}"
        )
