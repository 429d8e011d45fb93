"""Connected graphs on the nodes 0 to n - 1, where networkx needs help to give one."""

import math
from collections.abc import Callable

import networkx as nx
import numpy as np

from marlpe._core import checks

_DRAWS = 100


def grid(n: int, rows: int | None) -> nx.Graph:
    """Nodes laid out row by row. By default the grid is as square as n allows."""
    if rows is None:
        rows = max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)
    if n % checks.integer("rows", rows):
        raise ValueError(f"rows must divide the number of agents, {n}, got {rows}")
    nodes = np.arange(n).reshape(rows, -1)
    graph = nx.empty_graph(n)  # `grid_2d_graph` and a relabelling take twice as long
    for one, other in ((nodes[:-1], nodes[1:]), (nodes[:, :-1], nodes[:, 1:])):
        graph.add_edges_from(zip(one.ravel().tolist(), other.ravel().tolist(), strict=True))
    return graph


def k_regular(n: int, degree: int | None, seed: int) -> nx.Graph:
    """A random graph in which every node has `degree` neighbours."""
    degree = min(4, n - 1) if degree is None else checks.integer("degree", degree, 0, n - 1)
    if n * degree % 2:
        raise ValueError(f"no graph gives {n} agents {degree} neighbours each: use an even degree")
    if degree == 2:  # a random one is seldom connected, and the connected one is the ring
        return nx.cycle_graph(n)
    if degree > n // 2:  # the sampler stalls on dense graphs
        return _connected(
            lambda rng: nx.complement(nx.random_regular_graph(n - 1 - degree, n, rng)),
            "degree",
            seed,
        )
    return _connected(lambda rng: nx.random_regular_graph(degree, n, rng), "degree", seed)


def erdos_renyi(n: int, p: float | None, seed: int) -> nx.Graph:
    """A random graph with each link present with probability p."""
    p = _linking_probability(n) if p is None else checks.number("p", p, 0, 1)
    return _connected(lambda rng: nx.fast_gnp_random_graph(n, p, rng), "p", seed)


def gnm(n: int, edges: int | None, seed: int) -> nx.Graph:
    """A random graph with exactly `edges` links."""
    pairs = n * (n - 1) // 2
    if edges is None:
        edges = math.ceil(_linking_probability(n) * pairs)
    edges = checks.integer("edges", edges, n - 1, pairs)
    return _connected(lambda rng: nx.gnm_random_graph(n, edges, rng), "edges", seed)


def geometric(n: int, radius: float | None, seed: int) -> nx.Graph:
    """Random points in the unit square, linked when they are within `radius`."""
    if radius is None:
        radius = math.sqrt(2 * math.log(n + 1) / (math.pi * n))
    radius = checks.positive("radius", radius)
    return _connected(lambda rng: nx.random_geometric_graph(n, radius, seed=rng), "radius", seed)


def _linking_probability(n: int) -> float:
    """Twice the probability at which large random graphs become connected."""
    return min(1.0, 2 * math.log(n) / n)


def _connected(draw: Callable[[np.random.Generator], nx.Graph], knob: str, seed: int) -> nx.Graph:
    rng = np.random.default_rng(checks.integer("seed", seed, 0))
    for _ in range(_DRAWS):
        graph = draw(rng)
        if nx.is_connected(graph):
            return graph
    raise ValueError(f"all {_DRAWS} random graphs were disconnected: raise {knob}")
