"""Messages between chosen agents, each of which reaches only its receiver's process."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, Integers
from marlpe.critics.messaging.placement import Placement


class Post:
    """Carries messages for the agents in this process. Agents are named by their places."""

    def __init__(self, placement: Placement, n_agents: int) -> None:
        self._placement = placement
        self._here = range(n_agents)[placement.agents]
        self._firsts = placement.share(self._here.start)  # each process's first agent

    def is_here(self, agents: Integers) -> Flags:
        return (self._here.start <= agents) & (agents < self._here.stop)

    def rows(self, agents: Integers) -> Integers:
        """For those of these agents that are here, their rows in this process's arrays."""
        return agents[self.is_here(agents)] - self._here.start

    def carry(self, senders: Integers, receivers: Integers, sent: NDArray[Any]) -> NDArray[Any]:
        """From a row for each sender that is here, a row for each receiver that is here.

        All processes call this, with the same (E,) senders and receivers.
        """
        targets = self._processes(receivers[self.is_here(senders)])
        parcels = [sent[targets == process] for process in range(len(self._firsts))]
        by_source = np.concatenate(self._placement.swap(parcels))
        sources = self._processes(senders[self.is_here(receivers)])
        arrived = np.empty_like(by_source)
        arrived[np.argsort(sources, kind="stable")] = by_source
        return arrived

    def _processes(self, agents: Integers) -> Integers:
        return np.searchsorted(self._firsts, agents, side="right") - 1
