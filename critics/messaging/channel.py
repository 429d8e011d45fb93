"""One critic's use of a network: what it sends, and the count of that."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.graphs.rounds import Links
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.kernels.simd_arrays import padded
from marlpe.critics.kernels.weighted_sum import averaged, exchange, stacked
from marlpe.critics.messaging import agreement as rehearsal
from marlpe.critics.messaging.placement import Placement

_NOTHING_PENDING = np.zeros((0, 0, 0))
_WIDE = 512  # columns from which it pays to average the identity in their place
_FEW_PUSHERS = _WIDE // 2  # the effect of pushing is found anew each time, so it must save half
_COPYING = 64


@dataclass(frozen=True)
class Traffic:
    """What has been sent.

    Attributes:
        rounds: the times that all agents spoke to their neighbours.
        messages: one for each round and each direction of each link that was up, lost or not.
        floats: the numbers in those messages.
    """

    rounds: int = 0
    messages: int = 0
    floats: int = 0


class Channel:
    """Moves one critic's messages over a network, and counts them for both.

    Arrays have a row for each agent in this process. Counts are those of the whole network.
    """

    def __init__(self, topology: Topology, home: Placement, networks_tally: list[int]) -> None:
        self.topology, self.placement, self._networks_tally = topology, home, networks_tally
        self.sent = [0, 0, 0]
        self._effect = 0.0, np.eye(0)  # a tolerance, and its plan as one matrix

    def count(self, rounds: int, messages: int, floats: int) -> None:
        """Record rounds that have taken place."""
        for tally in (self.sent, self._networks_tally):
            tally[0] += rounds
            tally[1] += messages
            tally[2] += floats

    def mix(self, values: Floats) -> Floats:
        """One round: W times the (N, k) `values`."""
        links, (messages,) = self.topology.rounds("mix").draw(self.sent[0], 1)
        self.placement.begin(1, 1, padded(values.shape[1]))
        heard = self._heard(self.placement.local(links), 0, values)
        self.count(1, int(messages), int(messages) * values.shape[1])
        return heard

    def average(self, values: Floats, tol: float) -> Floats:
        """Talk until each row of the (N, k) `values` is within a relative `tol` of their mean."""
        topology, (n, width) = self.topology, values.shape
        # Rounds treat all columns alike. So where there are many, it is quicker to find what they
        # do to the identity, and to multiply by that.
        is_wide = self.placement.comm is None and width >= max(n, _WIDE)
        if rehearsal.follows_plan(topology, tol):
            return self._by_plan(values, tol, is_wide)
        by_identity = is_wide and n <= _FEW_PUSHERS
        held = np.column_stack([np.eye(n) if by_identity else values, np.ones(n)])
        held = self.push(held, None, tol, width + (not topology.is_balanced))[0]
        ratios = held[:, :-1] / held[:, -1:]
        return (values.T @ ratios.T).T if by_identity else ratios

    def push(
        self, held: Floats, pending: Floats | None, tol: float, floats_a_message: int
    ) -> tuple[Floats, Floats]:
        """Ratio consensus: pass on shares of (N, k) sums, whose last column is a mass.

        It ends when sums over mass are within `tol` for all, and returns what the agents then
        hold and what is pending on each link.
        """
        topology, home, width = self.topology, self.placement, held.shape[1]
        rounds, first = topology.rounds(topology.push_weighting), self.sent[0]
        if pending is None:
            pending = np.zeros((len(rounds.senders[home.links]) * topology.has_pending, width))
        masses = home.gather(held[:, -1]), home.gather(pending[:, -1])
        n_rounds, n_messages = rehearsal.pushing(topology, first, *masses, tol), 0
        owed = stacked(pending)
        home.begin(n_rounds, 1, padded(width))
        for links, turn, messages in islice(rounds.each(first), n_rounds):
            if turn == 0:
                local = home.local(links)
            held, n_messages = self._heard(local, turn, held, owed), n_messages + messages
        self.count(n_rounds, n_messages, n_messages * floats_a_message)
        return held, owed[0, :, :width]

    def _by_plan(self, values: Floats, tol: float, is_wide: bool) -> Floats:
        topology, plan, (n, width) = self.topology, self.topology.plan(tol), values.shape
        rounds, messages, length = len(plan), len(plan) * topology.n_links, width
        if not topology.rounds("mix").are_alike:
            rounds, messages = rehearsal.resending(topology, self.sent[0], len(plan))
            length = 2 * width + 1
        # The product takes n multiplications for an entry. Rounds take as long as this many.
        by_rounds = _COPYING + 2 * len(plan) * (topology.n_links / n + 1)
        if is_wide and n < by_rounds:
            if self._effect[0] != tol:
                self._effect = tol, self._follow(plan, np.eye(n))
            result = (values.T @ self._effect[1].T).T
        else:
            result = self._follow(plan, values)
        self.count(rounds, messages, messages * length)
        return result

    def _follow(self, plan: Floats, values: Floats) -> Floats:
        links, (n, width) = (
            self.placement.local(self.topology.reliable_rounds.draw(0, 1)[0]),
            values.shape,
        )
        self.placement.begin(len(plan), 1, padded(width))
        return averaged(links, plan, stacked(values, links.n_ghosts))[0, :n, :width]

    @staticmethod
    def _heard(links: Links, turn: int, values: Floats, owed: Floats = _NOTHING_PENDING) -> Floats:
        return exchange(links, turn, stacked(values, links.n_ghosts), owed)[0, :, : values.shape[1]]
