"""The edges, agents and liars that one process has to do with, on the per-edge path."""

from functools import cached_property

import numpy as np

from marlpe._core.arrays import Flags, Integers
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging.placement import Placement


class Neighbourhood:
    """The links that start or end at a process's agents. So both ends keep a link's state.

    Attributes:
        agents: the places of those agents, among all.
        links: the same for the links, own links included.
        edges: the same for the E of them that are between two agents.
        senders, receivers: (E,), as places among all agents.
        row_of: for each of all agents, its row in what `Placement.with_neighbours` gives, or -1.
        n_rows: the rows that it gives.
        liars: the places of the liars that have a row.
    """

    def __init__(self, topology: Topology, placement: Placement) -> None:
        self._topology = topology
        links = topology.links
        self.agents = np.arange(topology.n_agents)[placement.agents]
        is_here = np.isin(np.arange(topology.n_agents), self.agents)
        self.links = np.flatnonzero(is_here[links.senders] | is_here[links.receivers])
        self.edges = self.links[~links.is_own[self.links]]
        self.senders = links.senders[self.edges].astype(int)
        self.receivers = links.receivers[self.edges]

        self.row_of = placement.rows(topology)
        self.n_rows = int(self.row_of.max()) + 1
        self.liars = np.flatnonzero(topology.is_liar & (self.row_of >= 0))

    def rows_here(self, agents: Integers) -> Integers:
        """The rows of these agents. All that are in other processes get the one after the last."""
        return np.where(np.isin(agents, self.agents), self.row_of[agents], len(self.agents))

    def is_lie(self) -> Flags:
        """(E,)."""
        return self._is_lie[self.edges]

    def answers(self) -> Integers:
        """For each edge, the one that leads back. Failing that, any from its receiver, or -1."""
        n_agents = self._topology.n_agents
        keys = self.receivers * n_agents + self.senders  # which are sorted
        wanted = self.senders * n_agents + self.receivers
        back = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        any_from = np.full(n_agents, -1)
        senders, firsts = np.unique(self.senders, return_index=True)
        any_from[senders] = firsts
        return np.where(keys[back] == wanted, back, any_from[self.receivers])

    def histories(self) -> Integers:
        """(E,): a number that edges have in common if they carry the same in every round.

        Over the whole network, the numbers are 0, 1, 2 and so on.
        """
        topology, conditions = self._topology, self._topology.conditions
        keys = np.arange(len(topology.links.senders))
        if topology.has_one_graph and not (conditions.drops_links or conditions.message_loss):
            keys = 2 * topology.links.senders.astype(int) + self._is_lie
        return np.searchsorted(np.unique(keys[~topology.links.is_own]), keys[self.edges])

    @cached_property
    def _is_lie(self) -> Flags:
        """For each of all links. Liars are in league, and tell each other the truth."""
        links, is_liar = self._topology.links, self._topology.is_liar
        return is_liar[links.senders] & ~is_liar[links.receivers]
