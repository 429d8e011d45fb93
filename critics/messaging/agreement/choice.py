"""Choosing the protocol for an averaging."""

from functools import partial

from marlpe._core.arrays import Floats
from marlpe.critics.messaging.agreement import by_plan, by_ratios, by_trimming, on_tree
from marlpe.critics.messaging.agreement.offers import Offer, Protocol, Request
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.server import ServerChannel

TOLERANCE = 1e-8  # unless the user gives one
COSTS = ("rounds", "messages")  # what an averaging can minimize

# Dry runs are allowed ever more rounds, so that a slow protocol's does not hold up a quick one's.
_LIMITS = (100, 1_000, 4_000, 16_000, 64_000, 250_000, 1_000_000)


def average(channel: Channel, values: Floats, tol: float, minimize: str = "rounds") -> Floats:
    """Talk until each row of the (N, k) `values` is within a relative `tol` of their mean.

    The mean is that of the agents who are alive at the end. A crashed agent's row stays as it is.
    Among liars, the honest agents reach a value that is typical of theirs.
    """
    if isinstance(channel, ServerChannel):
        return channel.average(values)
    conditions = channel.topology.conditions
    if conditions.liars or conditions.trim:
        return by_trimming.average(channel, values, tol)
    request = Request(
        channel.topology, channel.placement, channel.next_round, values.shape[1], tol, minimize
    )
    traffic, outcome = _best_offer(request)
    channel.tally.add(traffic.rounds, traffic.messages, traffic.floats)
    return outcome(values)


def _best_offer(request: Request) -> Offer:
    """Where graphs take turns, an averaging depends only on the graph with which it starts."""
    topology = request.topology
    period = topology.rounds().period
    if period is None or period == 1:
        return _quickest(request)
    request = request._replace(first_round=request.first_round % period)
    return topology.remembered(request, partial(_quickest, request))


def _protocols_for(request: Request) -> list[Protocol]:
    """The tree comes first, and so wins a tie: it is exact, and sends the fewest messages."""
    conditions = request.topology.conditions
    needs_tree = conditions.masked or conditions.delay or conditions.crashes
    if needs_tree or request.minimize == "messages" or not request.topology.is_connected:
        return [on_tree.offer]
    return [on_tree.offer, by_plan.offer, by_ratios.offer]


def _quickest(request: Request) -> Offer:
    protocols = _protocols_for(request)
    for most_rounds in _LIMITS:
        best = None
        for protocol in protocols:
            if offer := protocol(request, most_rounds):
                best = offer
                most_rounds = offer.traffic.rounds - 1
                if most_rounds < 1:
                    break
        if best:
            return best
    raise ValueError(
        f"the agents would need over {_LIMITS[-1]:,} rounds to agree: add links, or let them be "
        "up more often"
    )
