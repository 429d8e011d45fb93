"""Agreeing where agents may lie. A tree would put each agent at the mercy of a single neighbour.

So agents mix, round after round, and each clips the `trim` messages that are furthest from its own.
Leaving those out, as in learning, would let groups form that ignore each other and follow a liar.
Unlike the other protocols, this one takes a number of rounds that depends on the values.
"""

import math
from itertools import count

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.messaging.edge_channel import EdgeChannel
from marlpe.critics.messaging.messages import MessageForm

_ROUNDING = 1e-13  # agents that are this close may come no closer
_PATIENCE = 40  # times the rounds in which plain mixing would shrink their differences by e
_LEAST_GAP = 1e-3
_MOST_PATIENCE = 100_000  # rounds


def average(channel: Channel, values: Floats, tol: float) -> Floats:
    """Talk until the honest agents' rows of the (N, k) `values` are within a relative `tol`.

    No protocol can promise that. A group whose members each have at most `trim` honest neighbours
    outside it cannot tell those from liars. So this raises when agents come no closer, or if bias
    is allowed, returns what they have.
    """
    topology = channel.topology
    form = MessageForm("mix", values.shape[1])
    allows_bias = channel.allows_bias
    channel = EdgeChannel(topology, channel.placement, channel.tally, form, averages=True)
    lowest, highest = _honest_range(channel, values)
    close_enough = max(tol, _ROUNDING) * np.abs([lowest, highest]).max()
    patience = _patience(topology)
    last_spread, last_progress = np.inf, 0

    for n_rounds in count():
        spread = np.max(highest - lowest)
        if spread <= close_enough or topology.faulty(channel.next_round).all():
            break
        if spread <= last_spread / 2:
            last_spread, last_progress = spread, n_rounds
        elif n_rounds > last_progress + patience:
            if allows_bias:
                break
            raise ValueError(
                f"the honest agents come no closer than {spread:.3g}, as groups of them cannot "
                "tell each other from liars. Add links between them, or build the critic with "
                "allow_bias=True to study this"
            )
        channel.announce(1)
        values = channel.exchange(values)
        lowest, highest = _honest_range(channel, values)
    return values


def _honest_range(channel: Channel, values: Floats) -> tuple[Floats, Floats]:
    """The least and the largest of each column, over the honest agents that are alive."""
    honest = values[~channel.topology.faulty(channel.next_round)[channel.placement.agents]]
    extremes = honest.min(axis=0, initial=np.inf), honest.max(axis=0, initial=-np.inf)
    lowest, highest = zip(*channel.placement.share(extremes), strict=True)
    return np.min(lowest, axis=0), np.max(highest, axis=0)


def _patience(topology: Topology) -> int:
    """The rounds to wait for the spread to halve."""
    conditions = topology.conditions
    speed = max(topology.spectral_gap, _LEAST_GAP) * topology.rounds().least_activity
    speed *= conditions.arrival**conditions.trim  # an agent moves once it hears more than it trims
    return math.ceil(min(_PATIENCE * (1 + 2 * conditions.mean_wait) / speed, _MOST_PATIENCE))
