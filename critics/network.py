"""Who hears whom, and with what weight."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigs

from marlpe._core import checks
from marlpe._core.arrays import as_finite
from marlpe.critics import averaging, graphs
from marlpe.critics.channel import Traffic
from marlpe.critics.labels import Agents, as_labels
from marlpe.critics.spectrum import Spectrum

_RANDOM = ("k-regular", "erdos-renyi", "gnm", "geometric")
NAMES = ("ring", "path", "star", "grid", "complete", *_RANDOM)

_SUM_TOLERANCE = 1e-6  # weights in float32 pass; 0.33 for a third does not
_MOST_COMPLETE = 3000


class Network:
    """Agents on a communication graph, with Metropolis weights 1 / (1 + the larger degree).

    The agents are the graph's nodes, in the graph's order; the nodes 0 to N - 1 are always in
    numerical order. Edge attributes, parallel edges and self-loops are ignored.

    Attributes:
        agents: the N labels, in the order of every agent axis.
        weights: the sparse (N, N) mixing matrix W. Agent i gives weight W[i, j] to agent j.
    """

    agents: tuple[Hashable, ...]
    weights: sparse.csr_array

    def __init__(self, graph: nx.Graph) -> None:
        if not isinstance(graph, nx.Graph):
            raise ValueError(
                f"graph must be a networkx graph, got {graph!r:.60}. For a matrix use "
                "Network.from_weights, and for a name Network.named"
            )
        if graph.is_directed():
            raise ValueError(
                "graph is directed, and Metropolis weights need links that work both ways: pass "
                "graph.to_undirected(), or doubly stochastic weights to Network.from_weights"
            )
        agents = as_labels(graph.nodes)
        if all(isinstance(a, Integral) for a in agents) and set(agents) == set(range(len(agents))):
            agents = tuple(range(len(agents)))
        links = _links(nx.to_scipy_sparse_array(graph, agents, weight=None)).tocoo()
        degrees = links.sum(axis=1)
        links.data = 1 / (1 + np.maximum(degrees[links.row], degrees[links.col]))
        self._set_up(links + sparse.diags_array(1 - links.sum(axis=1)), agents)

    @classmethod
    def from_weights(cls, weights: Any, agents: Iterable[Hashable] | None = None) -> Self:
        """A network with your own (N, N) mixing matrix, dense or sparse, whose rows sum to 1."""
        if not sparse.issparse(weights):
            weights = as_finite("weights", weights)
        if weights.ndim != 2 or not weights.shape[0] == weights.shape[1] > 0:
            raise ValueError(f"weights has shape {weights.shape}: expected (N, N)")
        matrix = sparse.csr_array(weights, copy=True)
        matrix.data = as_finite("weights.data", matrix.data)
        labels = as_labels(matrix.shape[0] if agents is None else agents)
        if len(labels) != matrix.shape[0]:
            raise ValueError(f"weights has shape {matrix.shape}, but agents has {len(labels)}")
        excess = matrix.sum(axis=1) - 1
        if abs(excess[row := np.abs(excess).argmax()]) > _SUM_TOLERANCE:
            raise ValueError(
                f"row {row} of weights sums to {1 + excess[row]:.8g}: expected 1. For an adjacency "
                "matrix use Network(networkx.from_numpy_array(matrix))"
            )
        excess[np.abs(excess) < 1e-13] = 0  # so that a network's own weights come back unchanged
        network = cls.__new__(cls)
        network._set_up(matrix - sparse.diags_array(excess), labels)
        return network

    @classmethod
    def named(cls, name: str, agents: Agents, *, seed: int = 0) -> Self:
        """The network of that name, with its defaults. `agents` is a count, or the labels."""
        build = getattr(cls, checks.choice("network", name, NAMES).replace("-", "_"))
        return build(agents, seed=seed) if name in _RANDOM else build(agents)

    @classmethod
    def ring(cls, agents: Agents) -> Self:
        return cls._build(agents, nx.cycle_graph)

    @classmethod
    def path(cls, agents: Agents) -> Self:
        return cls._build(agents, nx.path_graph)

    @classmethod
    def star(cls, agents: Agents) -> Self:
        """The first agent is the hub."""
        return cls._build(agents, lambda n: nx.star_graph(n - 1))

    @classmethod
    def grid(cls, agents: Agents, rows: int | None = None) -> Self:
        """Agents fill the rows in order. By default the grid is as square as N allows."""
        return cls._build(agents, graphs.grid, rows)

    @classmethod
    def complete(cls, agents: Agents) -> Self:
        labels = as_labels(agents)
        n = checks.integer(
            "the number of agents in a complete graph", len(labels), 1, _MOST_COMPLETE
        )
        return cls.from_weights(np.full((n, n), 1 / n), labels)

    @classmethod
    def k_regular(cls, agents: Agents, degree: int | None = None, *, seed: int = 0) -> Self:
        """A random connected graph in which everyone has `degree` neighbours, by default 4."""
        return cls._build(agents, graphs.k_regular, degree, seed)

    @classmethod
    def erdos_renyi(cls, agents: Agents, p: float | None = None, *, seed: int = 0) -> Self:
        """A connected draw of G(N, p), by default with p = 2 ln(N) / N."""
        return cls._build(agents, graphs.erdos_renyi, p, seed)

    @classmethod
    def gnm(cls, agents: Agents, edges: int | None = None, *, seed: int = 0) -> Self:
        """A connected draw of G(N, m), by default with (N - 1) ln(N) edges."""
        return cls._build(agents, graphs.gnm, edges, seed)

    @classmethod
    def geometric(cls, agents: Agents, radius: float | None = None, *, seed: int = 0) -> Self:
        """A connected draw of points in the unit square, linked when within `radius`."""
        return cls._build(agents, graphs.geometric, radius, seed)

    @property
    def n_agents(self) -> int:
        return len(self.agents)

    @property
    def traffic(self) -> Traffic:
        """All that has been sent here, by any critic. `critic.traffic` is one critic's part."""
        return Traffic(*self._sent)

    @cached_property
    def laplacian(self) -> sparse.csr_array:
        """The sparse (N, N) graph Laplacian: degrees minus links, whatever their weights."""
        links = _links(self.weights)
        return sparse.csr_array(sparse.diags_array(links.sum(axis=1)) - links)

    @cached_property
    def spectral_gap(self) -> float:
        """1 minus the second largest size of W's eigenvalues: the rate at which gossip agrees."""
        if self.n_agents == 1:
            return 1.0
        if self._n_parts > 1:
            return 0.0
        if self._is_symmetric:
            return min(self._spectrum.smallest, 2 - self._spectrum.largest)
        if self._spectrum.is_small:
            values = np.linalg.eigvals(self.weights.toarray())
        else:
            values = eigs(self.weights, k=3, return_eigenvectors=False)
        return float(1 - np.sort(np.abs(values))[-2])

    @property
    def laplacian_extremes(self) -> tuple[float, float]:
        """The Laplacian's second smallest eigenvalue (0 if disconnected) and its largest."""
        spectrum = self._laplacian_spectrum
        return spectrum.smallest if self._n_parts == 1 else 0.0, spectrum.largest

    def __repr__(self) -> str:
        return f"Network({self.n_agents} agents, {self._n_links} messages a round)"

    @classmethod
    def _build(cls, agents: Agents, make: Any, *arguments: Any) -> Self:
        labels = as_labels(agents)
        network = cls(make(len(labels), *arguments))
        network.agents = labels
        return network

    def _set_up(self, weights: Any, agents: tuple[Hashable, ...]) -> None:
        self.agents = agents
        self.weights = sparse.csr_array(weights)
        self.weights.sum_duplicates()
        self.weights.eliminate_zeros()
        self._n_links = int(_links(self.weights).nnz)
        self._sent = [0, 0, 0]
        self._plans: dict[float, averaging.Plan] = {}

    def _bias(self) -> str | None:
        """Why gossip here would not bring everyone to the plain mean, and the remedy."""
        if self._n_parts > 1:
            parts = connected_components(self.weights, connection="strong")[1]
            stranger = self.agents[np.argmax(parts != parts[0])]
            return (
                f"the network is disconnected: it has {self._n_parts} parts, and agents "
                f"{self.agents[0]!r} and {stranger!r} cannot both reach each other, so they would "
                "learn different values. Add links between the parts"
            )
        sums = self.weights.sum(axis=0)
        if abs(sums[column := np.abs(sums - 1).argmax()] - 1) > _SUM_TOLERANCE:
            return (
                f"the weights are not doubly stochastic: column {column} sums to "
                f"{sums[column]:.6g}, so some agents' rewards would count more than others'. "
                "Use Network(graph), which has Metropolis weights"
            )
        surely_settles = self.weights.data.min() >= 0 and self.weights.diagonal().max() > 1e-3
        if not surely_settles and self.spectral_gap < _SUM_TOLERANCE:
            return (
                "gossip with these weights never settles: W has a second eigenvalue of size "
                f"{1 - self.spectral_gap:.6g}. Give agents more weight on themselves"
            )
        return None

    def _room_to_oscillate(self, enough: float) -> float:
        """How far W's smallest eigenvalue is above -1, if that is less than `enough`."""
        if 2 * self.weights.diagonal().min() >= enough or not self._is_symmetric:
            return enough
        return float(np.clip(2 - self._spectrum.largest, _SUM_TOLERANCE, enough))

    def _plan(self, tol: float) -> averaging.Plan:
        """The rounds that average to within `tol`."""
        if tol not in self._plans:
            if self._n_links == 0:
                self._plans[tol] = []
            elif self._is_symmetric and self._n_parts == 1 and self._spectrum.smallest > 0:
                self._plans[tol] = averaging.fast_plan(self.weights, self._spectrum, tol)
            else:
                self._plans[tol] = averaging.gossip_plan(self.weights, tol)
        return self._plans[tol]

    @cached_property
    def _n_parts(self) -> int:
        return int(connected_components(self.weights, connection="strong")[0])

    @cached_property
    def _is_symmetric(self) -> bool:
        return bool(abs(self.weights - self.weights.T).max() < 1e-14)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum(sparse.eye_array(self.n_agents) - self.weights)

    @cached_property
    def _laplacian_spectrum(self) -> Spectrum:
        if (self.laplacian != self.laplacian.T).nnz:
            raise ValueError(
                "the network has links that work one way only, and its Laplacian is of use only "
                "on an undirected graph: add the links back, or use a critic that mixes with W"
            )
        return Spectrum(self.laplacian)


def _links(matrix: Any) -> sparse.csr_array:
    """1 wherever a sparse matrix has an entry off its diagonal."""
    present = sparse.csr_array(matrix != 0, dtype=float)
    links = sparse.csr_array(present - sparse.diags_array(present.diagonal()))
    links.eliminate_zeros()
    return links
