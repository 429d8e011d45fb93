"""Rounds in which only chosen links send, each a message of its own, which travels exactly."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Integers
from marlpe.critics.graphs.rounds import DOWN
from marlpe.critics.messaging.channel import Channel

Parcels = tuple[Integers, NDArray[Any]]
"""E of `Topology.links`, and the message on each, (E, k), whose numbers have 64 bits."""


class Courier:
    """Moves and counts the messages of one protocol, and holds those that are late.

    What is still on its way when the protocol ends is dropped with the courier.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._links = channel.topology.links
        self._is_here = np.zeros(channel.topology.n_agents, bool)
        self._is_here[channel.placement.agents] = True
        self._due: dict[int, list[Parcels]] = defaultdict(list)  # by the round of arrival

    def send(self, links: Integers, payload: NDArray[Any]) -> Parcels:
        """One round. Each process passes what its agents send, and gets what reaches them.

        A link that is down sends nothing. Several messages may arrive on one link, the oldest
        first.
        """
        channel = self._channel
        now = channel.next_round
        n_chosen, width = payload.shape
        fates = channel.topology.fates(now, links)
        n_sent = n_chosen - int(np.count_nonzero(fates == DOWN))
        if not channel.placement.has_all_agents:
            n_sent, links, payload = self._cross_processes(n_sent, links, payload)
            fates = channel.topology.fates(now, links)
        channel.tally.add(1, n_sent, n_sent * width)

        for lateness in range(channel.topology.conditions.delay + 1):
            is_due = fates == lateness
            self._due[now + lateness].append((links[is_due], payload[is_due]))
        arrived_links, arrived = zip(*self._due.pop(now), strict=True)
        return np.concatenate(arrived_links), np.concatenate(arrived)

    def _cross_processes(
        self, n_sent: int, links: Integers, payload: NDArray[Any]
    ) -> tuple[int, Integers, NDArray[Any]]:
        """The count of all processes, and the messages to the agents here, in order of link."""
        stays = self._is_here[self._links.receivers[links]]
        shared = self._channel.placement.share((n_sent, links[~stays], payload[~stays]))
        counts, crossing_links, crossing = zip(*shared, strict=True)
        links = np.concatenate([links[stays], *crossing_links])
        payload = np.concatenate([payload[stays], *crossing])
        ours = np.flatnonzero(self._is_here[self._links.receivers[links]])
        ours = ours[np.argsort(links[ours])]
        return sum(counts), links[ours], payload[ours]
