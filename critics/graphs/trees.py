"""Shallow spanning trees, on which sums travel to a root and their mean travels back."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.numerics.compiling import kernel
from marlpe.critics.graphs.links import Links

NOBODY = -1

# Where nearly all agents are as central as each other, proving which is best takes a search from
# each. It stops after so many visits to a link, which is a few seconds.
_MOST_VISITS = 2**29
_FEWEST_TRIES = 16


class Search(NamedTuple):
    """A breadth-first search from some roots."""

    order: Integers  # the agents that it reached, nearest first
    parents: Integers  # (N,), and `NOBODY` for a root
    depths: Integers  # (N,)

    @property
    def depth(self) -> int:
        return int(self.depths[self.order[-1]])

    def levels(self) -> list[Integers]:
        """The agents at depth 1, those at depth 2, and so on."""
        return np.split(self.order, np.bincount(self.depths).cumsum()[:-1])[1:]


class Tree(NamedTuple):
    """A tree for each part of a network in which all can reach each other.

    Attributes:
        inward: each agent sends its sum to its parent here.
        outward: each agent hears the mean from its parent here. On links that all work both ways
            it is the same as `inward`.
        parts: for each agent, the number of its part.
        roots: one for each part.
        twins: none, or a root and a second one beside it, which swap their sums. Where that makes
            the tree shallower, it saves a round.
    """

    inward: Search
    outward: Search
    parts: Integers
    roots: Integers
    twins: Integers

    @property
    def n_rounds(self) -> int:
        """Those of an averaging without faults."""
        return self.inward.depth + self.outward.depth + len(self.twins) // 2

    @property
    def sizes(self) -> Integers:
        """The number of agents in each part."""
        return np.bincount(self.parts)

    def totals(self, values: Floats) -> Floats:
        """The sum of each part's rows of the (N, k) `values`, added up as the agents do it."""
        sums = np.array(values, dtype=float, order="C")
        _add_to_parents(sums, self.inward.order, self.inward.parents)
        sums[self.twins] += sums[self.twins[::-1]]
        return sums[self.roots]


def spanning_tree(links: Links, is_alive: Flags) -> Tree:
    """The tree of the agents that are alive. Each of the others is a part of its own.

    The root of the largest part is its centre, from which the farthest agent is nearest.
    """
    is_used = ~links.is_own & is_alive[links.senders] & is_alive[links.receivers]
    hears = _graph_of(links, is_used)
    parts = connected_components(hears, connection="strong")[1].astype(np.int64)
    if parts.any():
        hears = _graph_of(links, is_used & (parts[links.senders] == parts[links.receivers]))
    tells = hears.T.tocsr()
    either_way = hears + tells

    roots = np.unique(parts, return_index=True)[1]
    largest = np.bincount(parts).argmax()
    roots[largest] = _centre(either_way, np.flatnonzero(parts == largest))
    inward = _search(hears, roots)
    no_twins = np.zeros(0, np.int64)
    if either_way.nnz > hears.nnz:
        return Tree(inward, _search(tells, roots), parts, roots, no_twins)

    if inward.depth:
        twin = _first_step(inward.parents, inward.order[-1])
        from_both = _search(hears, np.append(roots, twin))
        if from_both.depth < inward.depth:
            twins = np.array([inward.parents[twin], twin])
            return Tree(from_both, from_both, parts, roots, twins)
    return Tree(inward, inward, parts, roots, no_twins)


def links_between(links: Links, senders: NDArray[Any], receivers: NDArray[Any]) -> Integers:
    """The place among `links` of the one from each sender to its receiver, or `NOBODY`."""
    n_agents = len(links.starts) - 1
    keys = links.receivers * n_agents + links.senders
    wanted = receivers.astype(np.int64) * n_agents + senders
    places = np.searchsorted(keys, wanted)  # never past the last, the last agent's own
    return np.where(keys[places] == wanted, places, NOBODY)


def _graph_of(links: Links, is_used: Flags) -> sparse.csr_array:
    """A row for each agent, with those that it hears on these links."""
    n_agents = len(links.starts) - 1
    ends = links.receivers[is_used], links.senders[is_used]
    return sparse.csr_array((np.ones(len(ends[0]), bool), ends), shape=(n_agents, n_agents))


def _centre(graph: sparse.csr_array, agents: Integers) -> int:
    """The one of these connected agents whose eccentricity, its greatest distance, is least.

    Each search bounds every agent's eccentricity from below, by the triangle inequality, and one
    from a far corner bounds it best. On most graphs a few of them rule out all but a centre.
    """
    most_neighbours = np.diff(graph.indptr)[agents].max()
    on_a_ring = math.ceil((len(agents) - 1) / 2)
    bounds = np.full(len(agents), on_a_ring if most_neighbours <= 2 else 1)
    centre, radius = agents[0], len(agents)
    for _ in range(max(_FEWEST_TRIES, _MOST_VISITS // (2 * graph.nnz + 1))):
        if bounds.min() >= radius:
            break
        candidate = agents[bounds.argmin()]
        from_candidate = _search(graph, np.array([candidate]))
        if from_candidate.depth < radius:
            centre, radius = candidate, from_candidate.depth
        for search in (from_candidate, _search(graph, from_candidate.order[-1:])):
            distances = search.depths[agents]
            np.maximum(bounds, distances, out=bounds)
            np.maximum(bounds, search.depth - distances, out=bounds)
    return int(centre)


def _first_step(parents: Integers, agent: int) -> int:
    """The child of a root through which the way to this agent leads."""
    while parents[parents[agent]] != NOBODY:
        agent = parents[agent]
    return int(agent)


def _search(graph: sparse.csr_array, roots: Integers) -> Search:
    n_agents = graph.shape[0]
    order = np.empty(n_agents, np.int64)
    order[: len(roots)] = roots
    parents = np.full(n_agents, NOBODY)
    depths = np.full(n_agents, NOBODY)
    depths[roots] = 0
    n_reached = _go_on(graph.indptr, graph.indices, order, len(roots), parents, depths)
    return Search(order[:n_reached], parents, depths)


@kernel
def _go_on(
    starts: Integers,
    neighbours: Integers,
    order: Integers,
    n_reached: int,
    parents: Integers,
    depths: Integers,
) -> int:
    """Go on with a search that has reached the first agents of `order`. SciPy's gives no depths."""
    place = 0
    while place < n_reached:
        agent = order[place]
        for link in range(starts[agent], starts[agent + 1]):
            neighbour = neighbours[link]
            if depths[neighbour] == NOBODY:
                parents[neighbour] = agent
                depths[neighbour] = depths[agent] + 1
                order[n_reached] = neighbour
                n_reached += 1
        place += 1
    return n_reached


@kernel
def _add_to_parents(sums: Floats, order: Integers, parents: Integers) -> None:
    """Add each agent's row to its parent's, from the last agent in `order` to the first."""
    for place in range(len(order) - 1, -1, -1):
        agent = order[place]
        if parents[agent] != NOBODY:
            for j in range(sums.shape[1]):
                sums[parents[agent], j] += sums[agent, j]
