"""What each round of a network is like: which links are up, with what weights, and what is lost.

Round k is drawn from the seed and k alone, so it is the same however rounds are grouped. It costs
only the links of its own graph, which may be few of all that the network has.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import kernel, unchecked
from marlpe.critics.graphs.conditions import Conditions
from marlpe.critics.graphs.faults import Faults
from marlpe.critics.graphs.links import LOST, Entries, Links, Messages
from marlpe.critics.graphs.mixing import ROWS, laplacian_of, wrong_sum
from marlpe.critics.graphs.uniforms import GOSSIP, SHUFFLING, uniform_rows

Weighting = Literal["mix", "push", "laplacian"]
"""How agents weigh what they hear: rows that sum to 1, columns that do, or rows that sum to 0."""

ONE_GRAPH = np.zeros(1, np.int64)
"""The number of every round's graph, where all rounds have the same links."""

_MOST_NUMBERS = 2**17  # weights or messages, over all the rounds of one draw
_FEW_GRAPHS = 256  # rounds whose graphs are chosen at a time


class Drawn(NamedTuple):
    """The weights in R rounds in a row. Each field has one row only if it is alike in all rounds.

    A link that is down, or whose message is lost, has the weight 0.
    """

    weights: Floats  # (R, links): of the round's graph, or in a single row those of all graphs
    graphs: Integers  # (R,)
    n_messages: Integers  # (R,), lost ones included

    def of_rounds(self, rounds: slice) -> "Drawn":
        return Drawn(self.weights[rounds], self.graphs[rounds], self.n_messages[rounds])


Batch = TypeVar("Batch", Messages, Drawn, Integers)


class _Ahead(Generic[Batch]):
    """Draws rounds `few` at a time at least. Fewer are not worth starting the generators for."""

    def __init__(self, draw: Callable[[int, int], Batch], few: int) -> None:
        self._draw: Callable[[int, int], Batch] = draw
        self._few = max(1, few)
        self._latest: tuple[int, Batch] | None = None  # the number of a first round, and its batch

    def __call__(self, first: int, count: int) -> Batch:
        if count > self._few:
            return self._draw(first, count)
        latest = self._latest
        if latest is None or not 0 <= first - latest[0] <= self._few - count:
            latest = self._latest = first, self._draw(first, self._few)
        start, batch = latest
        rounds = slice(first - start, first - start + count)
        return batch[rounds] if isinstance(batch, np.ndarray) else batch.of_rounds(rounds)


class _Places(NamedTuple):
    """Where the weights go in a row of `Drawn.weights`."""

    links: NDArray[np.uint32]  # for each entry
    keepers: NDArray[np.uint32]  # for each entry, the own link that gives up its weight
    own: NDArray[np.uint32]  # (G, N): the own links
    own_weight: float  # of an agent that hears no one


class Rounds:
    """The rounds of a network whose agents mix with each matrix of `Topology.blocks` in turn.

    Attributes:
        are_alike: whether every round is the same.
        period: the number of rounds after which they repeat, if they do.
    """

    def __init__(
        self, links: Links, blocks: sparse.csr_array, conditions: Conditions, weighting: Weighting
    ) -> None:
        self._links = links
        self._conditions = conditions
        self._weighting = weighting
        self._n_agents = len(links.starts) - 1
        self._blocks = _weighted(blocks, weighting)
        self._n_blocks = blocks.shape[0] // self._n_agents
        self._gossips = conditions.gossip_seed is not None
        self._has_faults = bool(conditions.faults)
        self._has_fixed_weights = not (self._gossips or self._has_faults)  # in each graph
        self.are_alike = self._has_fixed_weights and self._n_blocks == 1
        repeats = self._has_fixed_weights and (self.are_alike or conditions.shuffle_seed is None)
        self.period = self._n_blocks if repeats else None

    # Rounds as messages.

    @cached_property
    def entries(self) -> Entries:
        links = self._links
        if self._gossips:
            by_pair = np.argsort(links.pairs(), kind="stable")
            places = np.flatnonzero(~links.is_own)[by_pair]
            starts = np.arange(0, len(places) + 1, 2)
            weights = np.full(len(places), -1 if self._weighting == "laplacian" else 0.5, float)
        else:
            by_graph, n = self.links, self._n_agents
            edges = np.flatnonzero(~by_graph.is_own)
            receivers, senders = by_graph.receivers[edges] % n, by_graph.senders[edges]
            places = np.searchsorted(links.receivers * n + links.senders, receivers * n + senders)
            starts = np.append(0, self._all_weights.n_messages.cumsum())
            weights = self._all_weights.weights[0, edges]
        return Entries(
            starts=starts,
            links=places.astype(np.uint32),
            senders=links.senders[places],
            receivers=links.receivers[places].astype(np.uint32),
            weights=weights,
        )

    @cached_property
    def most_messages(self) -> int:
        """In any round."""
        return int(np.diff(self.entries.starts).max())

    @cached_property
    def most_for_messages(self) -> int:
        """How many rounds to ask `messages` for at a time."""
        if not self._has_faults:  # a round then takes only the bounds of its graph's entries
            return _MOST_NUMBERS
        return max(1, _MOST_NUMBERS // max(1, self.most_messages))

    def messages(self, first: int, count: int) -> Messages:
        """Those of `count` rounds from the round `first`. Do not change them."""
        return (self._messages_ahead if self._has_faults else self._messages)(first, count)

    def messages_from(self, first: int, count: int, at_first: int = 64) -> Iterator[Messages]:
        """`messages` in batches that double from `at_first`, for a caller that may stop early."""
        end, step = first + count, at_first
        while first < end:
            step = min(step, self.most_for_messages, end - first)
            yield self.messages(first, step)
            first += step
            step *= 2

    @property
    def least_activity(self) -> float:
        """The fewest messages that any agent can expect to hear in a round, or 1 if more."""
        n_links = np.bincount(self.entries.receivers) / (len(self.entries.starts) - 1)
        expected = self._conditions.arrival * n_links
        return float(expected[expected > 0].min(initial=1))

    # Rounds as weights.

    @cached_property
    def links(self) -> Links:
        """Those of each graph: graph g has the receivers from g N on, and the senders from 0 on.

        Gossip has one graph here, with the links of all pairs.
        """
        if self._n_blocks == 1:
            return self._links
        by_graph = Links.of(self._blocks, self._blocks.shape[0])
        return by_graph._replace(senders=by_graph.senders % self._n_agents)

    @cached_property
    def most_for_draw(self) -> int:
        """How many rounds to `draw` at a time, unless they are alike."""
        if self._has_fixed_weights:  # a round then takes only the number of its graph
            return _MOST_NUMBERS
        return max(1, _MOST_NUMBERS // self._most_links)

    def draw(self, first: int, count: int) -> Drawn:
        """The weights of `count` rounds from the round `first`."""
        if self.are_alike:
            return self._all_weights
        if not self._has_fixed_weights:
            return self._draw_ahead(first, count)
        graphs = self._graphs_ahead(first, count)
        return Drawn(self._all_weights.weights, graphs, self._all_weights.n_messages[graphs])

    def draw_one(self, number: int) -> tuple[int, Floats, int]:
        """One round's graph, the weights from that graph's first link on, and its messages."""
        weights, graphs, n_messages = self.draw(number, 1)
        graph = graphs.item()
        first_link = self._graph_starts.item(graph) if self._has_fixed_weights else 0
        return graph, weights[0, first_link:], n_messages.item()

    @cached_property
    def _graph_starts(self) -> Integers:
        return self.links.starts[:: self._n_agents].astype(np.int64)

    @cached_property
    def _most_links(self) -> int:
        return int(np.diff(self._graph_starts).max())

    @cached_property
    def _all_weights(self) -> Drawn:
        """Each graph in turn, with no faults."""
        links, n = self.links, self._n_agents
        weights = self._blocks[links.receivers, links.receivers // n * n + links.senders]
        return Drawn(weights[None], np.arange(self._n_blocks), np.diff(self._graph_starts) - n)

    @cached_property
    def _graphs_ahead(self) -> _Ahead[Integers]:
        return _Ahead(self._choose_graphs, _FEW_GRAPHS)

    @cached_property
    def _draw_ahead(self) -> _Ahead[Drawn]:
        return _Ahead(self._draw, self.most_for_draw // 8)

    @cached_property
    def _messages_ahead(self) -> _Ahead[Messages]:
        return _Ahead(self._messages, self.most_for_messages // 8)

    def _draw(self, first: int, count: int) -> Drawn:
        graphs = self._graphs_ahead(first, count)
        messages = self._messages_in(graphs, first)
        if self._gossips:
            graphs = np.zeros_like(graphs)
        weights = np.zeros((count, self._most_links))
        _give_weights(messages, graphs, self.entries.weights, self._places, weights)
        return Drawn(weights, graphs, messages.stops - messages.firsts)

    @cached_property
    def _places(self) -> _Places:
        links, entries, n = self.links, self.entries, self._n_agents
        places = entries.links if self._gossips else np.flatnonzero(~links.is_own)
        graphs = links.receivers[places] // n
        keeping_agents = entries.senders if self._weighting == "push" else entries.receivers
        first_links = self._graph_starts[:-1]
        own = np.flatnonzero(links.is_own).reshape(-1, n) - first_links[:, None]
        return _Places(
            links=(places - first_links[graphs]).astype(np.uint32),
            keepers=own[graphs, keeping_agents].astype(np.uint32),
            own=own.astype(np.uint32),
            own_weight=0.0 if self._weighting == "laplacian" else 1.0,
        )

    # What is drawn.

    def _choose_graphs(self, first: int, count: int) -> Integers:
        """The number of the graph that each of these rounds has."""
        n_graphs = len(self.entries.starts) - 1 if self._gossips else self._n_blocks
        seeds = {GOSSIP: self._conditions.gossip_seed, SHUFFLING: self._conditions.shuffle_seed}
        for stream, seed in seeds.items():
            if seed is not None:
                chances = uniform_rows(seed, stream, first, count, 1)[:, 0]
                return (n_graphs * chances).astype(np.int64)
        return np.arange(first, first + count) % n_graphs

    def _messages(self, first: int, count: int) -> Messages:
        return self._messages_in(self._graphs_ahead(first, count), first)

    def _messages_in(self, graphs: Integers, first: int) -> Messages:
        starts = self.entries.starts
        firsts, stops = starts[graphs], starts[1:][graphs]
        if self._has_faults:
            return self._faults.strike(first, firsts, stops)
        return Messages(firsts, stops, *self._all_punctual)

    @cached_property
    def _all_punctual(self) -> tuple[NDArray[np.uint32], NDArray[np.int16]]:
        n_entries = len(self.entries.links)
        return np.arange(n_entries, dtype=np.uint32), np.zeros(n_entries, np.int16)

    @cached_property
    def _faults(self) -> Faults:
        return Faults(self._conditions, self._links, self.entries)


@unchecked
@kernel
def _give_weights(
    messages: Messages, graphs: Integers, entry_weights: Floats, places: _Places, weights: Floats
) -> None:
    """Give each message that arrives its weight. So far, all `weights` are 0."""
    for r in range(len(weights)):
        for link in places.own[graphs[r]]:
            weights[r, link] = places.own_weight
        for m in range(np.uint64(messages.firsts[r]), np.uint64(messages.stops[r])):
            entry = messages.entries[m]
            weight = entry_weights[entry] * (messages.fates[m] != LOST)
            weights[r, places.links[entry]] = weight
            weights[r, places.keepers[entry]] -= weight


def _weighted(matrix: sparse.csr_array, weighting: Weighting) -> sparse.csr_array:
    if weighting == "laplacian":
        return laplacian_of(matrix)
    if weighting == "mix" and wrong_sum(matrix, ROWS):
        return sparse.csr_array(matrix / matrix.sum(ROWS)[:, None])
    return matrix
