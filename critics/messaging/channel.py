"""The channel, which moves a critic's messages and counts them."""

from functools import cached_property

import numpy as np
from scipy import sparse

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe.critics.graphs.rounds import ONE_GRAPH, Links
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging.messages import FLOAT_BITS, MessageForm, Tally
from marlpe.critics.messaging.placement import Placement

PENDING, IN_FLIGHT, ESTIMATES = HELD = "pending", "in_flight", "estimates"
"""The names in files of all that stages may hold."""

_NO_WEIGHTS = np.zeros((1, 0))
_MOST_SCHEDULED = 2**16  # rounds, each of which takes only the number of its graph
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
        self.most_rounds = None if self._rounds.are_alike else self._rounds.most
        if self._rounds.has_schedule:
            self.most_rounds = _MOST_SCHEDULED
        if not placement.has_all_agents:
            self.most_rounds = _MOST_ANNOUNCED

    @property
    def links(self) -> Links:
        """Those whose weights `take_weights` gives: of one graph, or of each in a `Schedule`."""
        return self._rounds.schedule.links if self._rounds.has_schedule else self.topology.links

    @property
    def next_round(self) -> int:
        """The number of the next round, which decides its faults."""
        return self.tally.counts[0]

    def announce(self, n_rounds: int) -> None:
        """Say that `exchange` will now be called so many times."""
        self.placement.announce(n_rounds, self.form.width)

    def exchange(self, sent: Floats) -> Floats:
        """One round: what each agent makes of the messages that reach it, (N, k) -> (N, k)."""
        drawn = self._rounds.draw(self.next_round, 1)
        matrix = self._matrix
        matrix.data = drawn.weights[0, self.placement.links]
        heard = matrix @ self.placement.with_neighbours(sent)
        self._count(1, drawn.n_messages)
        return heard

    def next_messages(self, is_sent: Flags) -> tuple[Integers, Integers]:
        """The next round's messages from this process, if agents send only these entries, (N, k).

        Returns how often each message is sent, and the number of its entries.
        """
        links = self.topology.links
        rounds = self.topology.rounds(self.form.weighting, marks_losses=True)
        is_up = (rounds.draw(self.next_round, 1).weights[0] != 0) & ~links.is_own
        hearers = np.bincount(links.senders[is_up], minlength=self.topology.n_agents)
        return hearers[self.placement.agents], is_sent.sum(1)

    def take_weights(self, n_rounds: int) -> tuple[Floats, Integers]:
        """Count the next rounds, and return their weights, (R, L), and their graphs, (R,).

        Either has one row only if it is the same in all rounds.
        """
        rounds = self._rounds
        if not n_rounds:
            return _NO_WEIGHTS, ONE_GRAPH
        if rounds.has_schedule:
            graphs = rounds.choose_graphs(self.next_round, n_rounds)
            self._count(n_rounds, rounds.schedule.n_messages[graphs])
            return rounds.schedule.weights, graphs
        drawn = rounds.draw(self.next_round, n_rounds)
        self._count(n_rounds, drawn.n_messages)
        return drawn.weights, ONE_GRAPH

    def claim_shares(self, shares: Floats) -> None:
        """Add all pushed shares that are lost or late to their receivers', (vectors, N, length).

        An agreement may, since each agent knows the sum of all that it has sent and got.
        """

    def shrink_held(self, factor: float) -> None:
        """Multiply what the stages hold by the factor by which the agents shrank their vectors."""
        for vectors in self.held.values():
            without_mass = vectors[:-1] if self.form.has_mass else vectors
            without_mass *= factor

    def _count(self, n_rounds: int, by_round: Integers) -> None:
        if self._rounds.are_alike:
            n_messages = n_rounds * self.topology.n_edges
        else:
            n_messages = sum(by_round.tolist())
        self.tally.add(n_rounds, n_messages, n_messages * self.floats, n_messages * self._bits)

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        """The links as a matrix, whose `data` each round replaces."""
        links = self.placement.local_links(self.topology)
        weights = self.topology.link_weights[self.placement.links]
        return sparse.csr_array((weights, links.senders, links.starts))
