"""What each round of a network is like: which links are up, with what weights, and what is lost.

Round k is drawn from the seed and k alone, so it is the same however rounds are grouped.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.numerics.compiling import kernel
from marlpe.critics.graphs.conditions import Conditions
from marlpe.critics.graphs.mixing import ROWS, laplacian_of, links_of, wrong_sum

Weighting = Literal["mix", "push", "laplacian"]
"""How agents weigh what they hear: rows that sum to 1, columns that do, or rows that sum to 0."""

DOWN, LOST = -2, -1
"""The fates of a message that is not sent, and of one that is lost. Any other is how late it is."""

ONE_GRAPH = np.zeros(1, np.int64)
"""The number of every round's graph, where all rounds have the same links."""

_MOST_WEIGHTS = 2**17  # over all the rounds of one draw
_NO_FAULTS = np.zeros((0, 0), bool)
_NO_FATES = np.zeros((0, 0), np.int16)
# The random streams of one seed.
_SHUFFLING, _GOSSIP, _LINK_FAILURE, _MESSAGE_LOSS, _DELAY, _SLEEP, LYING = range(7)


class Links(NamedTuple):
    """The L links that any round may use, sorted by receiver. Each agent has one to itself.

    Agent i hears `senders[starts[i] : starts[i + 1]]`. Kernels read unsigned indices faster.
    """

    starts: NDArray[np.uint64]  # (N + 1,)
    senders: NDArray[np.uint32]  # (L,)
    receivers: Integers  # (L,)
    is_own: Flags  # (L,): from an agent to itself

    @classmethod
    def of(cls, blocks: sparse.csr_array, n_agents: int) -> Self:
        """Those of any of the (N, N) matrices along the diagonal of `blocks`."""
        present = links_of(blocks).tocoo()
        places = present.row % n_agents, present.col % n_agents
        union = sparse.csr_array((present.data, places), shape=(n_agents, n_agents))
        pattern = union + sparse.eye_array(n_agents, format="csr")
        pattern.sort_indices()
        starts = pattern.indptr.astype(np.uint64)
        senders = pattern.indices.astype(np.uint32)
        receivers = np.repeat(np.arange(n_agents), np.diff(pattern.indptr))
        return cls(starts, senders, receivers, senders == receivers)

    def weights_in(self, matrix: sparse.csr_array) -> Floats:
        """The entry of an (N, N) matrix for each link."""
        return matrix[self.receivers, self.senders]


class Drawn(NamedTuple):
    """R rounds in a row. R is 1 if all rounds are alike."""

    weights: Floats  # (R, L), and 0 on a link that is down
    fates: NDArray[np.int16]  # (R, L): `LOST`, or how late. Empty unless losses are marked.
    n_messages: Integers  # (R,), lost ones included


class Schedule(NamedTuple):
    """Each of G graphs with only its own links, which may be few of all that the network has."""

    links: Links  # graph g has the receivers from g N on, and the senders from 0 on
    weights: Floats  # (1, the links of all graphs)
    n_messages: Integers  # (G,)


class Rounds:
    """The rounds of a network whose agents mix with each matrix of `Topology.blocks` in turn.

    Args:
        marks_losses: a lost message keeps its weight, and shows in `fates`. Otherwise its link
            has the weight 0, as if it were down.

    Attributes:
        are_alike: whether every round is the same.
        has_schedule: whether rounds differ, but only in which graph they have.
        most: how many rounds to draw at a time.
    """

    def __init__(
        self,
        links: Links,
        blocks: sparse.csr_array,
        conditions: Conditions,
        weighting: Weighting,
        marks_losses: bool,
    ) -> None:
        self._links = links
        self._conditions = conditions
        self._weighting = weighting
        self._marks_losses = marks_losses
        self._n_agents = len(links.starts) - 1
        self._blocks = _weighted(blocks, weighting)
        is_changing = blocks.shape[0] > self._n_agents
        self.has_schedule = is_changing and not conditions.faults
        has_one_graph = not is_changing and conditions.gossip_seed is None
        self.are_alike = has_one_graph and not conditions.faults
        self.most = max(1, _MOST_WEIGHTS // len(links.senders))

        self._edges = np.flatnonzero(~links.is_own)  # the links between two agents
        ends = np.sort([links.receivers, links.senders], axis=0)[:, self._edges]
        pairs, pair_of_edge = np.unique(ends[0] * len(links.starts) + ends[1], return_inverse=True)
        self._n_pairs = len(pairs)
        self._pair_ends = np.divmod(pairs, len(links.starts))
        self._graphs = self._edge_weights(pair_of_edge)
        self._entries = self._entries_of_graphs(pair_of_edge)

        self._ahead: tuple[int, Drawn] | None = None  # some rounds, after the number of the first
        if self.are_alike:
            weights = links.weights_in(self._blocks)[None]
            fates = np.zeros(weights.shape, np.int16)
            self._every_round = Drawn(weights, fates, np.array([len(self._edges)]))

    def draw(self, first: int, count: int) -> Drawn:
        """`count` rounds from the round `first`."""
        if self.are_alike:
            return self._every_round
        few = max(1, self.most // 8)  # fewer are not worth starting the generators for
        if count > few:
            return self._draw(first, count)
        ahead = self._ahead
        if ahead is None or not 0 <= first - ahead[0] <= few - count:
            ahead = self._ahead = first, self._draw(first, few)
        start, drawn = ahead
        rows = slice(first - start, first - start + count)
        return Drawn(drawn.weights[rows], drawn.fates[rows], drawn.n_messages[rows])

    def weights_from(self, first: int) -> Iterator[Floats]:
        """The weights, (L,), of every round from `first` on."""
        count = 1
        while True:
            weights = self.draw(first, count).weights
            yield from weights
            first += len(weights)
            count = min(8 * count, self.most)

    @cached_property
    def schedule(self) -> Schedule:
        apart = Links.of(self._blocks, self._blocks.shape[0])
        n_links = np.diff(apart.starts[:: self._n_agents]).astype(int)
        links = apart._replace(senders=apart.senders % self._n_agents)
        return Schedule(links, apart.weights_in(self._blocks)[None], n_links - self._n_agents)

    @cached_property
    def presence(self) -> Floats:
        """For each link between two agents, the share of rounds that have it, faults aside."""
        return (self._graphs != 0).mean(axis=0)

    @property
    def least_activity(self) -> float:
        """The fewest messages that any agent can expect to hear in a round, or 1 if more."""
        n_links = np.bincount(self._links.receivers[self._edges], self.presence)
        expected = self._conditions.arrival * n_links
        return float(expected[expected > 0].min(initial=1))

    def _edge_weights(self, pair_of_edge: Integers) -> sparse.csr_array:
        """A row for each graph that a round may have, and a column for each edge."""
        if self._conditions.gossip_seed is not None:  # each pair is a graph
            weight = -1 if self._weighting == "laplacian" else 0.5
            return weight * sparse.eye_array(self._n_pairs, format="csr")[pair_of_edge].T.tocsr()
        n, entries = self._n_agents, self._blocks.tocoo()
        graphs, receivers = np.divmod(entries.row.astype(int), n)
        is_edge = (entries.row != entries.col) & (entries.data != 0)
        keys = (self._links.receivers * n + self._links.senders)[self._edges]
        edges = np.searchsorted(keys, receivers * n + entries.col % n)
        shape = entries.shape[0] // n, len(self._edges)
        return sparse.csr_array(
            (entries.data[is_edge], (graphs[is_edge], edges[is_edge])), shape=shape
        )

    def _entries_of_graphs(self, pair_of_edge: Integers) -> NDArray[np.uint32]:
        """For each entry of `_graphs`, a row with its link, keeper, pair and edge.

        The keeper is the own link that gets the weight which the edge does not use: the sender's
        where shares are pushed, and otherwise the receiver's.
        """
        links, edges = self._links, self._edges
        keeping_agents = links.senders if self._weighting == "push" else links.receivers
        keepers = np.flatnonzero(links.is_own)[keeping_agents[edges]]
        by_edge = np.column_stack([edges, keepers, pair_of_edge, np.arange(len(edges))])
        return by_edge[self._graphs.indices].astype(np.uint32)

    def _draw(self, first: int, count: int) -> Drawn:
        conditions = self._conditions

        def spared(risk: float, stream: int, width: int) -> Flags:
            if not risk:
                return _NO_FAULTS
            return uniform_rows(conditions.fault_seed, stream, first, count, width) >= risk

        is_up = spared(conditions.link_failure, _LINK_FAILURE, self._n_pairs)
        if conditions.asleep or conditions.crashes:
            is_there = self._who_is_there(first, count)
            one_end, other_end = (is_there.take(ends, axis=1) for ends in self._pair_ends)
            is_up = one_end & other_end & (is_up if is_up.size else True)
        arrives = spared(conditions.message_loss, _MESSAGE_LOSS, len(self._edges))
        weights = np.empty((count, len(self._links.senders)))
        weights[:] = 0 if self._weighting == "laplacian" else self._links.is_own
        fates = _NO_FATES
        if self._marks_losses:
            fates = self._fates(first, count, arrives)
            arrives = _NO_FAULTS
        n_messages = _open_links(
            self.choose_graphs(first, count),
            self._graphs.indptr.astype(np.uint64),
            self._graphs.data,
            self._entries,
            is_up.view(np.uint8),
            arrives.view(np.uint8),
            weights,
        )
        return Drawn(weights, fates, n_messages)

    def _who_is_there(self, first: int, count: int) -> Flags:
        """(R, N): the agents that neither sleep nor have crashed."""
        conditions, n_agents = self._conditions, self._n_agents
        is_there = np.ones((count, n_agents), bool)
        if conditions.asleep:
            chances = uniform_rows(conditions.fault_seed, _SLEEP, first, count, n_agents)
            is_there = chances >= conditions.asleep
        for agent, when in conditions.crashes:
            is_there[max(when - first, 0) :, agent] = False
        return is_there

    def _fates(self, first: int, count: int, arrives: Flags) -> NDArray[np.int16]:
        conditions = self._conditions
        fates = np.zeros((count, len(self._links.senders)), np.int16)
        if not (conditions.delay or arrives.size):
            return fates
        of_edges = np.zeros((count, len(self._edges)), np.int16)
        if conditions.delay:
            chances = uniform_rows(conditions.fault_seed, _DELAY, first, count, len(self._edges))
            of_edges[:] = chances * (conditions.delay + 1)
        if arrives.size:
            of_edges = np.where(arrives, of_edges, LOST)
        fates[:, self._edges] = of_edges
        return fates

    def choose_graphs(self, first: int, count: int) -> Integers:
        """The number of the graph that each of these rounds has."""
        n_graphs = self._graphs.shape[0]
        seeds = {_GOSSIP: self._conditions.gossip_seed, _SHUFFLING: self._conditions.shuffle_seed}
        for stream, seed in seeds.items():
            if seed is not None:
                chances = uniform_rows(seed, stream, first, count, 1)[:, 0]
                return (n_graphs * chances).astype(np.int64)
        return np.arange(first, first + count) % n_graphs


@kernel
def _open_links(
    graphs: Integers,  # (R,): each round's
    starts: NDArray[np.uint64],  # of each graph's entries
    entry_weights: Floats,
    entries: NDArray[np.uint32],
    is_up: NDArray[np.uint8],  # (R, pairs), or empty if no link fails
    arrives: NDArray[np.uint8],  # (R, edges), or empty if no message is lost
    weights: Floats,  # (R, L), of rounds in which agents hear only themselves so far
) -> Integers:
    """Give each link that works its weight, and count each round's messages."""
    n_messages = np.empty(len(graphs), np.int64)
    for r in range(len(graphs)):
        n_sent = 0
        for k in range(starts[graphs[r]], starts[graphs[r] + 1]):
            link, keeper, pair, edge = entries[k, 0], entries[k, 1], entries[k, 2], entries[k, 3]
            is_sent = is_up[r, pair] if len(is_up) else 1
            is_heard = is_sent & arrives[r, edge] if len(arrives) else is_sent
            weight = entry_weights[k] * is_heard  # a branch would be mispredicted half the time
            weights[r, link] = weight
            weights[r, keeper] -= weight
            n_sent += is_sent
        n_messages[r] = n_sent
    return n_messages


def _weighted(matrix: sparse.csr_array, weighting: Weighting) -> sparse.csr_array:
    if weighting == "laplacian":
        return laplacian_of(matrix)
    if weighting == "mix" and wrong_sum(matrix, ROWS):
        return sparse.csr_array(matrix / matrix.sum(ROWS)[:, None])
    return matrix


def uniform_rows(seed: int, stream: int, first: int, count: int, width: int) -> Floats:
    """Rows `first` to `first + count` of an endless table of uniform numbers."""
    bits = np.random.PCG64([seed, stream]).advance(first * width)
    return np.random.Generator(bits).random((count, width))
