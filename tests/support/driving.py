"""Ways to drive a critic, and to look at a network's rounds, that several test files share."""

import numpy as np

from marlpe.critics import ConsensusLSTD, LocalTD
from marlpe.critics.network import topology_of

NOT_SENT = -2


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


def fates(network, first, count, weighting="mix"):
    """What becomes of each message, as (round, receiver, sender): how late, lost or not sent."""
    rounds = topology_of(network).rounds(weighting)
    entries, messages = rounds.entries, rounds.messages(first, count)
    table = np.full((count, network.n_agents, network.n_agents), NOT_SENT)
    for of_round, sent in zip(table, map(slice, messages.firsts, messages.stops), strict=True):
        places = messages.entries[sent]
        of_round[entries.receivers[places], entries.senders[places]] = messages.fates[sent]
    return table


def arrivals(network, weighting, count):
    """Whether each message of each round arrives. An agent always hears itself."""
    return (fates(network, 0, count, weighting) >= 0) | np.eye(network.n_agents, dtype=bool)
