"""Which process holds which of a network's agents."""

from typing import Any

import numpy as np

from marlpe._core.arrays import Floats, Integers
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.rules.samples import Samples


class Placement:
    """One process that holds every agent. `mpi.Ranks` spreads them over several.

    Attributes:
        name: what holds the agents here, in the words of an error message.
        comm: the user's communicator.
        agents: the places of this process's agents, among all.
        has_all_agents: whether this process is the only one.
        is_first: whether this is the process that writes files.
    """

    name = "the network"
    comm: Any = None
    agents = slice(None)
    has_all_agents = True
    is_first = True

    def rows(self, topology: Topology) -> Integers:
        """For each of all agents, its row in what `with_neighbours` gives, or -1 if it has none."""
        return np.arange(topology.n_agents)

    def announce(self, n_rounds: int, width: int) -> None:
        """Say that so many calls of `with_neighbours` follow, with messages of this width."""

    def with_neighbours(self, sent: Floats) -> Floats:
        """The messages of the agents here, (N, k), followed by those of their other neighbours."""
        return sent

    def share(self, value: Any) -> list[Any]:
        """The value that each process has."""
        return [value]

    def swap(self, parcels: list[Any]) -> list[Any]:
        """From a parcel for each process, the parcel that each has for this one."""
        return parcels

    def gather(self, array: Floats, axis: int = 0) -> Floats:
        """An array over agents or links, with every process's part."""
        return np.concatenate(self.share(array), axis)

    def begin_call(self, **facts: Any) -> None:
        """Start a call that all processes make. Refuse it if these facts differ between them."""

    def end_call(self, error: BaseException | None) -> None:
        """End that call. If it raised in another process, raise here too."""

    def require_same_samples(self, samples: Samples, view: str) -> None:
        """Refuse samples that differ between processes in what all agents see."""

    def require_one_process(self, what: str) -> None:
        """Refuse to go on with `what` if the agents are spread out."""
