"""The channel, which moves a critic's messages and counts them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe.critics.graphs.links import Links
from marlpe.critics.graphs.rounds import ONE_GRAPH
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging.messages import FLOAT_BITS, MessageForm, Tally
from marlpe.critics.messaging.placement import Placement

PENDING, IN_FLIGHT, ESTIMATES = HELD = "pending", "in_flight", "estimates"
"""The names in files of all that stages may hold."""

SavePart = Callable[[Floats, Any], None]
"""Notes what an array holds now at an index, so that a call that fails can put it back."""

_NO_WEIGHTS = np.zeros((1, 0))
_MOST_ANNOUNCED = 1000  # rounds. Only after them do processes learn that one of them has failed.


class Channel:
    """Rounds of messages of one form, in which each agent hears a weighted sum.

    There are two ways to hold rounds. The one that always works is `announce`, and then `exchange`
    for each. Where `has_weights`, a kernel may instead `take_weights` and find the sums itself.
    Arrays have a row for each agent in this process, but counts are those of the whole network.

    Attributes:
        floats: the numbers in one message.
        held: what stages keep between rounds, by name, each (vectors, links or agents, ...). It is
            saved and rolled back with the critic.
        held_places: for each of those, which of the whole network's links or agents it has.
        has_weights: whether a round is only a weighted sum of rows that are all in this process.
        most_rounds: how many to announce or take at a time, or `None` for any number.
        allows_bias: whether an agreement may end with the agents apart, where it would raise.
    """

    allows_bias = False

    def __init__(
        self, topology: Topology, placement: Placement, tally: Tally, form: MessageForm
    ) -> None:
        self.topology = topology
        self.placement = placement
        self.tally = tally
        self.form = form
        self.held: dict[str, Floats] = {}
        self.held_places: dict[str, Integers] = {}
        self.has_weights = placement.has_all_agents
        self.floats = form.floats
        self._bits = FLOAT_BITS * form.floats
        self._rounds = topology.rounds(form.weighting)
        self._matrices: dict[int, tuple[sparse.csr_array, slice]] = {}  # by graph
        self.most_rounds = None if self._rounds.are_alike else self._rounds.most_for_draw
        if not placement.has_all_agents:
            self.most_rounds = _MOST_ANNOUNCED

    @property
    def links(self) -> Links:
        """Those whose weights `take_weights` gives."""
        return self._rounds.links

    @property
    def next_round(self) -> int:
        """The number of the next round, which decides its faults."""
        return self.tally.counts[0]

    def begin_call(self, save: SavePart) -> None:
        """Start a call that may be taken back. `save` gets what is `held` before it changes."""
        for array in self.held.values():
            save(array, ...)

    def announce(self, n_rounds: int) -> None:
        """Say that `exchange` will now be called so many times."""
        self.placement.announce(n_rounds, self.form.width)

    def exchange(self, sent: Floats) -> Floats:
        """One round: what each agent makes of the messages that reach it, (N, k) -> (N, k)."""
        graph, weights, n_messages = self._rounds.draw_one(self.next_round)
        if graph not in self._matrices:
            self._matrices[graph] = self._matrix_of(graph)
        matrix, links_here = self._matrices[graph]
        matrix.data = weights[links_here]
        heard = matrix @ self.placement.with_neighbours(sent)
        self._count(1, n_messages)
        return heard

    def next_messages(self, is_sent: Flags) -> tuple[Integers, Integers]:
        """The next round's messages from this process, if agents send only these entries, (N, k).

        Returns how often each message is sent, and the number of its entries.
        """
        messages = self._rounds.messages(self.next_round, 1)
        entries = messages.entries[messages.firsts[0] : messages.stops[0]]
        senders = self._rounds.entries.senders[entries]
        hearers = np.bincount(senders, minlength=self.topology.n_agents)
        return hearers[self.placement.agents], is_sent.sum(1)

    def take_weights(self, n_rounds: int) -> tuple[Floats, Integers]:
        """Count the next rounds, and return their weights and their graphs, as in `Drawn`."""
        if not n_rounds:
            return _NO_WEIGHTS, ONE_GRAPH
        if self._every_round is not None:
            self._count(n_rounds, n_rounds * self.topology.n_edges)
            return self._every_round
        weights, graphs, by_round = self._rounds.draw(self.next_round, n_rounds)
        self._count(n_rounds, sum(by_round.tolist()))
        return weights, graphs

    def claim_shares(self, shares: Floats) -> None:
        """Add all pushed shares that are lost or late to their receivers', (vectors, N, length).

        An agreement may, since each agent knows the sum of all that it has sent and got.
        """

    def shrink_held(self, factor: float) -> None:
        """Multiply what the stages hold by the factor by which the agents shrank their vectors."""
        for vectors in self.held.values():
            without_mass = vectors[:-1] if self.form.has_mass else vectors
            without_mass *= factor

    def _count(self, n_rounds: int, n_messages: int) -> None:
        self.tally.add(n_rounds, n_messages, n_messages * self.floats, n_messages * self._bits)

    @cached_property
    def _every_round(self) -> tuple[Floats, Integers] | None:
        return self._rounds.draw(0, 1)[:2] if self._rounds.are_alike else None

    def _matrix_of(self, graph: int) -> tuple[sparse.csr_array, slice]:
        """The graph's links that end here, as a matrix whose `data` each round replaces.

        Also where those are, among all of the graph's links.
        """
        links, n_agents = self.links, self.topology.n_agents
        here = range(n_agents)[self.placement.agents]
        first_row = graph * n_agents
        starts = links.starts[first_row + here.start : first_row + here.stop + 1].astype(int)
        row_of = self.placement.rows(self.topology)
        senders = row_of[links.senders[starts[0] : starts[-1]]]
        parts = np.ones(len(senders)), senders, starts - starts[0]
        matrix = sparse.csr_array(parts, shape=(len(here), row_of.max() + 1))
        first_link = int(links.starts[first_row])
        return matrix, slice(starts[0] - first_link, starts[-1] - first_link)
