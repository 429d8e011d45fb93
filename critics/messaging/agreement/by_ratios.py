"""Averaging by push-sum, which beats a tree where there are many links that are seldom up.

Each agent passes on shares of its sums and of a mass, and its sums over its mass tend to the mean.
Here an agent's `amounts`, which are also its message, are its sums and then its mass.
"""

from collections.abc import Iterator
from functools import partial
from itertools import count, islice

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs import plans
from marlpe.critics.graphs.rounds import LOST
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.kernels.weighted_sum import add_weighted_rows
from marlpe.critics.messaging.agreement.offers import Offer, Request, on_every_link
from marlpe.critics.messaging.placement import Placement

_LONG = 256  # rounds on a tree. Shares take about the square of a distance to spread over it.


def offer(request: Request, most_rounds: int) -> Offer | None:
    topology = request.topology
    if not _may_be_quickest(topology):
        return None
    probes = plans.probes(topology.n_agents)
    mean = probes.mean(axis=0)
    dry_run = _push(request._replace(placement=Placement()), probes)
    for n_rounds, amounts in enumerate(islice(dry_run, most_rounds), start=1):
        if amounts[:, -1].min() > 0 and plans.worst_size(_ratios(amounts) - mean) <= request.tol:
            n_masses = 0 if topology.is_balanced else 1  # where masses stay 1, none are sent
            traffic = on_every_link(request, n_rounds, request.width + n_masses)
            return Offer(traffic, partial(_outcome, request, n_rounds))
    return None


def _may_be_quickest(topology: Topology) -> bool:
    if topology.has_one_graph and topology.is_symmetric:  # a plan is this gossip, but faster
        return False
    has_shares = topology.can_push and topology.blocks.data.min() >= 0
    return has_shares and topology.tree().n_rounds < _LONG


def _outcome(request: Request, n_rounds: int, values: Floats) -> Floats:
    request.placement.announce(n_rounds, request.width + 1)
    return _ratios(next(islice(_push(request, values), n_rounds - 1, None)))


def _ratios(amounts: Floats) -> Floats:
    return amounts[:, :-1] / amounts[:, -1:]


def _push(request: Request, values: Floats) -> Iterator[Floats]:
    """The amounts after each round. A share that is lost comes with the next on its link."""
    placement = request.placement
    links = placement.local_links(request.topology)
    rounds = request.topology.rounds("push", marks_losses=True)
    amounts = np.column_stack([values, np.ones(len(values))])
    can_be_lost = request.topology.conditions.message_loss > 0
    pending = np.zeros((len(links.senders), amounts.shape[1])) if can_be_lost else None
    for now in count(request.first_round):
        drawn = rounds.draw(now, 1)
        weights = drawn.weights[0, placement.links]
        up = np.flatnonzero(weights)
        shares = weights[up, None] * placement.with_neighbours(amounts)[links.senders[up]]
        is_lost = drawn.fates[0, placement.links][up] == LOST
        if pending is not None:
            shares += pending[up]
            pending[up] = np.where(is_lost[:, None], shares, 0.0)
        amounts = np.zeros(amounts.shape)
        add_weighted_rows(amounts, links.receivers[up], 1.0 - is_lost, shares)
        yield amounts
