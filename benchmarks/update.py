"""Samples a second through `update`, beside a per-sample NumPy loop for the same rule.

The loops are vectorised over agents, with dense matrices. Each side's best of five runs counts,
and both must reach the same weights.
"""

import argparse
from functools import partial
from time import perf_counter

import numpy as np

from marlpe.critics import BatchTD, ConsensusTD, LocalTD, Network, PrimalDualTD

GAMMA, STEP, PERIOD, ETA = 0.95, 0.05, 50, 0.5


def consensus(w, mix, laplacian, samples):
    for phi, rewards, after in samples:
        w = mix @ w + np.outer(STEP * (rewards + w @ (GAMMA * after - phi)), phi)
    return w


def local(w, mix, laplacian, samples):
    for t, (phi, rewards, after) in enumerate(samples, start=1):
        w += np.outer(STEP * (rewards + w @ (GAMMA * after - phi)), phi)
        if t % PERIOD == 0:
            w = mix @ w
    return w


def batch(w, mix, laplacian, samples):
    total = np.zeros_like(w)
    for t, (phi, rewards, after) in enumerate(samples, start=1):
        total += np.outer(rewards + w @ (GAMMA * after - phi), phi)
        if t % PERIOD == 0:
            w, total = mix @ (w + STEP / PERIOD * total), np.zeros_like(w)
    return w


def primal_dual(w, mix, laplacian, samples):
    u, coupling = np.zeros_like(w), STEP * ETA * laplacian
    for phi, rewards, after in samples:
        pull = coupling @ w
        w += np.outer(STEP * (rewards + w @ (GAMMA * after - phi)), phi) - pull - coupling @ u
        u += pull
    return w


LEARNERS = {
    consensus: ConsensusTD,
    local: partial(LocalTD, local_steps=PERIOD),
    batch: partial(BatchTD, batch_size=PERIOD),
    primal_dual: partial(PrimalDualTD, eta=ETA),
}


def race(loop, make, network, d, count):
    """The seconds that the NumPy loop and the critic take."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(count + 1, d)) / np.sqrt(d)
    arrays = features[:-1], rng.random((count, network.n_agents)), features[1:]
    matrices = network.weights.toarray(), network.laplacian.toarray()
    seconds = []
    for _ in range(5):
        critic = make(network, d, gamma=GAMMA, step_size=STEP)
        start = perf_counter()
        expected = loop(np.zeros((network.n_agents, d)), *matrices, zip(*arrays, strict=True))
        middle = perf_counter()
        critic.update(*arrays)
        seconds.append((middle - start, perf_counter() - middle))
        np.testing.assert_allclose(critic.weights, expected, atol=1e-10)
    return np.min(seconds, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=20)
    parser.add_argument("--features", type=int, default=5)
    parser.add_argument("--network", default="ring")
    parser.add_argument("--samples", type=int, default=20_000)
    options = parser.parse_args()

    network = Network.named(options.network, options.agents)
    print("| learner | NumPy loop, thousands a second | `update` | ratio |\n|---|---|---|---|")
    for loop, make in LEARNERS.items():
        theirs, ours = options.samples / race(
            loop, make, network, options.features, options.samples
        )
        print(
            f"| {loop.__name__} | {theirs / 1e3:,.0f} | {ours / 1e3:,.0f} | {ours / theirs:.1f} |"
        )
