"""Ways to drive a critic, and to look at a network's rounds, that several test files share."""

import numpy as np
from scipy import sparse

from marlpe.critics import ConsensusLSTD, LocalTD
from marlpe.critics.network import topology_of


def feed(critic, given, cuts):
    """Update in calls that start at these time steps."""
    for start, stop in zip([0, *cuts], [*cuts, len(given[0])], strict=True):
        critic.update(*(a[start] if stop == start + 1 else a[start:stop] for a in given))
    return critic


def agree(network, tol=1e-8, **options):
    """The rounds taken, and the error relative to the size of what was averaged."""
    start = np.random.default_rng(1).normal(size=(network.n_agents, 3)) + np.array([0, 1, 100])
    critic = LocalTD(network, 3, initial_weights=start, **options)
    critic.agree(tol)
    errors = np.linalg.norm(critic.weights - start.mean(0), axis=0) / np.linalg.norm(start, axis=0)
    return critic.traffic.rounds, errors.max()


def agreed(network, values, tol=1e-8, minimize="rounds"):
    """What agents who start from these (N, k) values end with, and their traffic."""
    critic = ConsensusLSTD(network, values.shape[1], initial_weights=values)
    critic.agree(tol, minimize)
    return critic.weights, critic.traffic


def arrivals(network, weighting, count):
    """Whether each message of each round arrives, as (round, receiver, sender)."""
    topology = topology_of(network)
    links, rows = topology.links, topology.rounds(weighting).draw(0, count).weights != 0
    return np.array([sparse.csr_array((r, links.senders, links.starts)).toarray() for r in rows])
