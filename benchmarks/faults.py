"""Errors under compression and liars, and the speed of the per-edge path."""

import time

import numpy as np
from timing import heading, row

from marlpe import FeatureStream, Network
from marlpe.critics import ConsensusLSTD, ConsensusTD, LocalTD, PushSumTD
from marlpe.envs import SyntheticMDP, solve

INSTANCES = range(10)
LIARS = [0, 1]


def task(instance, n_samples=10_000, **settings):
    """Samples of the synthetic task, and its fixed point."""
    env = SyntheticMDP(instance=instance, **settings)
    batch = FeatureStream(env, features=env.features, seed=instance).take(n_samples)
    return batch, solve(env, gamma=0.99).fixed_point(env.features)


def error(critic, target):
    """The mean over the honest agents, relative to the fixed point."""
    distances = np.linalg.norm(critic.weights[~critic.faulty] - target, axis=1)
    return distances.mean() / np.linalg.norm(target)


def learned(kind, network, batch, **settings):
    critic = kind(network, batch.features.shape[1], **settings)
    critic.update(batch)
    if kind is ConsensusLSTD:
        critic.agree()
    return critic


def compression():
    heading("4 bits against 64, on a ring", "d", "learner", "links down", "error, at worst", "bits")
    for d in (5, 32):
        tasks = [task(each, n_features=d, n_states=2 * d) for each in INSTANCES]
        for kind in (ConsensusTD, LocalTD):
            for failure in (0, 0.3):
                ring = Network.ring(20).unreliable(link_failure=failure)
                ratios = []
                for batch, target in tasks:
                    exact, small = (
                        learned(kind, each, batch) for each in (ring, ring.compressed(4))
                    )
                    ratios.append(error(small, target) / error(exact, target))
                bits = small.traffic.bits / exact.traffic.bits
                row(d, kind.__name__, f"{failure:.0%}", f"{max(ratios):.3f}", f"{bits:.3f}")


def liars():
    attacks = {
        "flip": "flip",
        "noise": "noise",
        "huge": "huge",
        "0.1 too high": lambda message: message + 0.1,
    }
    heading(
        "Two liars of 20, degree 6: mean and worst error", "agents", "learner", "none", *attacks
    )
    for agents, rewards in {"like": "joint", "unlike": "own"}.items():
        tasks = [task(each, 50_000, rewards=rewards) for each in INSTANCES]
        graphs = [Network.k_regular(20, 6, seed=each) for each in INSTANCES]
        columns = [graphs] + [
            [graph.attacked(LIARS, attack).robust(trim=2) for graph in graphs]
            for attack in attacks.values()
        ]
        for kind in (ConsensusTD, LocalTD, ConsensusLSTD):
            cells = []
            for networks in columns:
                errors = [
                    error(learned(kind, network, batch), target)
                    for network, (batch, target) in zip(networks, tasks, strict=True)
                ]
                cells.append(f"{np.mean(errors):.1%}, {max(errors):.1%}")
            row(agents, kind.__name__, *cells)


def seconds(critic, batch):
    start = time.process_time()
    critic.update(batch)
    return time.process_time() - start


def speed():
    heading(
        "Time with K = 1, over that of the same learner and links on the fused path",
        *("N, d, degree", "links down", "4 bits", "keep 2", "delay 5", "robust", "lossy push-sum"),
    )
    for n_agents, d, degree in ((20, 5, 2), (20, 5, 6), (20, 32, 4), (300, 70, 4)):
        batch, _ = task(0, 200_000 // n_agents, n_agents=n_agents, n_features=d)
        graph = Network.k_regular(n_agents, degree)
        for failure in (0, 0.3):
            plain = graph.unreliable(link_failure=failure)
            cells = []
            for kind, network in (
                (ConsensusTD, plain.compressed(bits=4)),
                (ConsensusTD, plain.compressed(keep=2)),
                (ConsensusTD, graph.unreliable(link_failure=failure, delay=5)),
                (ConsensusTD, plain.attacked([0]).robust()),
                (PushSumTD, graph.unreliable(link_failure=failure, message_loss=0.3)),
            ):
                critics = kind(plain, d), kind(network, d, allow_bias=True)
                times = [[seconds(critic, batch) for critic in critics] for _ in range(7)]
                fused, per_edge = np.min(times, axis=0)
                cells.append(f"{per_edge / fused:.1f}")
            row(f"{n_agents}, {d}, {degree}", f"{failure:.0%}", *cells)


if __name__ == "__main__":
    compression()
    liars()
    speed()
