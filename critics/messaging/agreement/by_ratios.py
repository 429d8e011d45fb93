"""Averaging by push-sum, which beats a tree where there are many links that are seldom up.

Each agent passes on shares of its sums and of a mass, and its sums over its mass tend to the mean.
"""

from functools import partial

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs import plans
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.kernels.stages.push_sum import Holdings, push
from marlpe.critics.messaging.agreement.offers import Offer, Request
from marlpe.critics.messaging.messages import Tally, Traffic

_LONG = 256  # rounds on a tree. Shares take about the square of a distance to spread over it.


def offer(request: Request, most_rounds: int) -> Offer | None:
    topology = request.topology
    if not topology.remembered("may push", partial(_may_be_quickest, topology)):
        return None
    probes = _holdings(topology, topology.remembered("probes", partial(_centred_probes, topology)))
    close_enough = request.tol / plans.WORST_SHARE
    floats = request.width + (0 if topology.is_balanced else 1)  # masses that stay 1 are not sent
    rounds = topology.rounds("push")
    spent = Tally()
    for messages in rounds.messages_from(request.first_round, most_rounds):
        is_done, n_rounds, n_messages = push(probes, rounds.entries, messages, close_enough)
        spent.add(n_rounds, n_messages, n_messages * floats)
        if is_done:
            traffic = Traffic(*spent.counts)
            return Offer(traffic, partial(_outcome, request, traffic.rounds))
    return None


def _may_be_quickest(topology: Topology) -> bool:
    if topology.has_one_graph and topology.is_symmetric:  # a plan is this gossip, but faster
        return False
    has_shares = topology.can_push and topology.blocks.data.min() >= 0
    return has_shares and topology.tree().n_rounds < _LONG


def _centred_probes(topology: Topology) -> Floats:
    probes = plans.probes(topology.n_agents)
    return probes - probes.mean(axis=0)


def _holdings(topology: Topology, values: Floats) -> Holdings:
    has_mass = not (topology.is_balanced and topology.is_symmetric)
    n_lossy_links = len(topology.links.senders) if topology.conditions.message_loss else 0
    return Holdings.of(values, has_mass, n_lossy_links)


def _outcome(request: Request, n_rounds: int, values: Floats) -> Floats:
    topology = request.topology
    if not request.placement.has_all_agents:
        return _between_processes(request, n_rounds, values)
    if request.width > 2 * topology.n_agents:  # rounds treat all columns alike
        matrix = _pushed(request, n_rounds, np.eye(topology.n_agents))
        return (values.T @ matrix.T).T  # wide values often lie column by column
    return _pushed(request, n_rounds, values)


def _pushed(request: Request, n_rounds: int, values: Floats) -> Floats:
    rounds = request.topology.rounds("push")
    holdings = _holdings(request.topology, values)
    for messages in rounds.messages_from(request.first_round, n_rounds, n_rounds):
        push(holdings, rounds.entries, messages, 0.0)
    return holdings.ratios(slice(None))


def _between_processes(request: Request, n_rounds: int, values: Floats) -> Floats:
    """Each process has a row for every agent, but only its own and its neighbours' are true."""
    topology, placement = request.topology, request.placement
    rounds, rows = topology.rounds("push"), placement.rows(topology)
    of_all = np.zeros((topology.n_agents, request.width))
    of_all[placement.agents] = values
    holdings = _holdings(topology, of_all)
    amounts = holdings.amounts[:, : request.width + holdings.has_mass]
    placement.announce(n_rounds, amounts.shape[1])
    for now in range(request.first_round, request.first_round + n_rounds):
        amounts[rows >= 0] = placement.with_neighbours(amounts[placement.agents])[rows[rows >= 0]]
        push(holdings, rounds.entries, rounds.messages(now, 1), 0.0)
    return holdings.ratios(placement.agents)
