"""Who hears whom, and with what weight."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import networkx as nx
import numpy as np
from scipy import sparse

from marlpe._core import checks
from marlpe._core.labels import Agents, as_labels, columns, ranks, require_one_spelling
from marlpe._core.storage import FilePath
from marlpe.critics.graphs import generators, mixing
from marlpe.critics.graphs.conditions import Attack, Conditions
from marlpe.critics.graphs.reading.files import read_graph
from marlpe.critics.graphs.server import Server
from marlpe.critics.graphs.topology import Topology
from marlpe.critics.messaging.attacks import GAINS
from marlpe.critics.messaging.messages import Tally, Traffic
from marlpe.critics.messaging.opening import place_agents
from marlpe.critics.messaging.placement import Placement

RANDOM_GRAPHS = ("k-regular", "erdos-renyi", "gnm", "geometric")
NAMES = ("ring", "path", "star", "grid", "complete", "server", *RANDOM_GRAPHS)

_MOST_COMPLETE = 3000
_MOST_FAULTS = 0.99
_MOST_DELAY = 1000
_MOST_BITS = 32
_RELIABLE = Conditions()


class Network:
    """Agents on a communication graph, with Metropolis weights 1 / (1 + the larger degree).

    The agents are the graph's nodes, in the graph's order; the nodes 0 to N - 1 are always in
    numerical order. Edge attributes, parallel edges and self-loops are ignored.

    In a directed graph, u -> v lets v hear u. Unless everyone hears as many agents as it tells,
    each splits its message evenly, and only the columns of W sum to 1.

    With `comm`, a communicator of mpi4py, each process's critics hold only its `local_agents`.

    Attributes:
        agents: the N labels, in the order of every agent axis.
    """

    agents: tuple[Hashable, ...]

    def __init__(self, graph: nx.Graph, *, comm: Any = None) -> None:
        if not isinstance(graph, nx.Graph):
            raise ValueError(
                f"graph must be a networkx graph, got {graph!r:.60}. For a matrix use "
                "Network.from_weights, and for a name Network.named"
            )
        agents = _in_order(graph.nodes)
        self._set_up(Topology([mixing.graph_weights(graph, agents)], _RELIABLE), agents, comm)

    @classmethod
    def from_weights(cls, weights: Any, agents: Iterable[Hashable] | None = None) -> Self:
        """A network with your own dense or sparse matrix, whose rows or columns sum to 1."""
        matrix = mixing.checked_weights(weights)
        labels = as_labels(matrix.shape[0] if agents is None else agents)
        if len(labels) != matrix.shape[0]:
            raise ValueError(f"weights has shape {matrix.shape}, but agents has {len(labels)}")
        return cls._of([matrix], labels)

    @classmethod
    def from_file(cls, path: FilePath, *, directed: bool | None = None) -> Self:
        """The network in a file, which may be compressed or in an archive.

        It may be an edge list, an adjacency list, GraphML, GML, GEXF, Pajek, Matrix Market or
        node-link JSON. By default it is directed only if it says so. Agents are sorted by id.
        """
        if directed is not None:
            directed = checks.flag("directed", directed)
        return cls(read_graph(path, directed))

    @classmethod
    def changing(cls, graphs: Iterable[Any], *, seed: int | None = None) -> Self:
        """A network that takes these graphs or networks in turn, one a round, over and over.

        With a `seed`, each round takes one at random. Only their union must be connected, and an
        agent that a graph lacks is alone in that round.
        """
        parts: list[Network] = []
        if isinstance(graphs, Iterable) and not isinstance(graphs, nx.Graph | str):
            parts = [each if isinstance(each, Network) else cls(each) for each in graphs]
        if not parts:
            raise ValueError(f"graphs must be a list of graphs or networks, got {graphs!r:.80}")
        agents = _in_order(dict.fromkeys(agent for part in parts for agent in part.agents))
        if any(part.n_agents < len(agents) for part in parts):
            require_one_spelling(agents)
        for place, part in enumerate(parts):
            require_fixed(part, f"graph {place} of a changing network")
        matrices = [_matrices_for(part, agents)[0] for part in parts]
        conditions = Conditions(shuffle_seed=None if seed is None else _checked_seed(seed))
        return cls._of(matrices, agents, conditions, parts[0]._placement.comm)

    def gossip(self, *, seed: int = 0) -> Self:
        """These links, but in each round only one random pair talks, and takes its mean."""
        topology = self._topology
        if not topology.has_one_graph:
            raise ValueError(f"a network that gossips must be made from a fixed one, got {self!r}")
        _require_shares(topology, "a network that gossips")
        if not mixing.is_symmetric(self.laplacian):
            raise ValueError("pairs can gossip only on links that work both ways")
        conditions = topology.conditions
        if topology.n_edges:
            conditions = conditions._replace(gossip_seed=_checked_seed(seed))
        matrix = mixing.reweighted(self.weights)
        return self._of([matrix], self.agents, conditions, self._placement.comm)

    def unreliable(
        self,
        *,
        link_failure: float = 0.0,
        message_loss: float = 0.0,
        delay: int = 0,
        asleep: float = 0.0,
        crashes: Mapping[Any, int] | None = None,
        seed: int = 0,
    ) -> Self:
        """This network with faults, drawn independently in each round.

        Args:
            link_failure: the chance that a link is down, both ways. Its ends know.
            message_loss: the chance that one message is lost. Its sender does not know.
            delay: each message is late by 0 to this many rounds, all equally likely.
            asleep: the chance that an agent misses a round, in which its links are down.
            crashes: `{agent: round}`. From that round on, counted from 0, its links are down.
        """
        topology = self._topology
        if topology.conditions.faults:
            raise ValueError("this network is already unreliable: give all faults in one call")
        _require_shares(topology, "an unreliable network")
        return self._with(
            link_failure=checks.number("link_failure", link_failure, 0, _MOST_FAULTS),
            message_loss=checks.number("message_loss", message_loss, 0, _MOST_FAULTS),
            delay=checks.integer("delay", delay, 0, _MOST_DELAY),
            asleep=checks.number("asleep", asleep, 0, _MOST_FAULTS),
            crashes=self._checked_crashes({} if crashes is None else crashes),
            fault_seed=_checked_seed(seed),
        )

    def compressed(self, bits: int | None = None, keep: int | None = None) -> Self:
        """This network, with smaller messages while agents learn. Agreements stay exact.

        A message has only the change since the last on its link, and whatever it leaves out goes
        with later ones.

        Args:
            bits: for each number. Each vector also has a scale of 32 bits.
            keep: send only so many entries of each vector, the largest, and their places.
        """
        if bits is None and keep is None:
            raise ValueError("give bits or keep, or both, as in compressed(bits=4)")
        if self._topology.conditions.compresses:
            raise ValueError("this network is already compressed: give bits and keep in one call")
        _require_shares(self._topology, "a compressed network")
        return self._with(
            bits=None if bits is None else checks.integer("bits", bits, 1, _MOST_BITS),
            keep=None if keep is None else checks.integer("keep", keep),
        )

    def attacked(self, agents: Iterable[Any], attack: Attack = "flip", seed: int = 0) -> Self:
        """This network, with these agents lying to their honest neighbours in every message.

        Args:
            attack: "flip" sends minus the true message, "noise" adds normal noise with a standard
                deviation of 10, and "huge" sends a million in every entry. A function gets the true
                message, (k,), and returns the lie.
            seed: of the noise.
        """
        if self._topology.conditions.attack:
            raise ValueError("this network is already attacked: name all liars in one call")
        if isinstance(agents, str) or not isinstance(agents, Iterable):
            raise ValueError(f"agents must be a list of the liars' labels, got {agents!r:.80}")
        return self._with(
            liars=tuple(sorted(set(self._places("agents", agents)))),
            attack=attack if callable(attack) else checks.choice("attack", attack, GAINS),
            attack_seed=_checked_seed(seed),
        )

    def robust(self, trim: int = 1) -> Self:
        """This network, with a trimmed mean in place of the weighted one.

        In each round an agent leaves out the `trim` messages that are furthest from its own. That
        withstands so many liars among its neighbours. It cannot tell them from honest agents with
        unusual rewards, so all reach the value of a typical agent, which is the team's only if
        agents are alike.
        """
        _require_shares(self._topology, "a robust network")
        return self._with(trim=checks.integer("trim", trim))

    def masked(self) -> Self:
        """This network, with exact averages in which no message shows one agent's own value.

        That takes one more round, and every agent needs two neighbours.
        """
        return self._with(masked=True)

    def over(self, comm: Any) -> Self:
        """This network with its agents spread over the processes of a communicator."""
        return self._of(self._topology.matrices, self.agents, self._topology.conditions, comm)

    @classmethod
    def named(cls, name: str, agents: Agents, *, seed: int = 0) -> Self:
        """The network of that name, with its defaults. `agents` is a count, or the labels."""
        build = getattr(cls, checks.choice("network", name, NAMES).replace("-", "_"))
        return build(agents, seed=seed) if name in (*RANDOM_GRAPHS, "server") else build(agents)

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
        return cls._build(agents, generators.grid, rows)

    @classmethod
    def complete(cls, agents: Agents) -> Self:
        labels = as_labels(agents)
        n = len(labels)
        checks.integer("the number of agents in a complete graph", n, 1, _MOST_COMPLETE)
        return cls.from_weights(np.full((n, n), 1 / n), labels)

    @classmethod
    def server(cls, agents: Agents, share: float = 1.0, seed: int = 0) -> Self:
        """A hub with no reward, which hears a random share of the agents in each round.

        It sends their mean back to every agent, in the same round. Agents do not hear each other,
        so `weights` is I.
        """
        labels = as_labels(agents)
        share = checks.number("share", checks.positive("share", share), 0, 1)
        conditions = Conditions(share=share, sampling_seed=_checked_seed(seed))
        return cls._of([sparse.eye_array(len(labels), format="csr")], labels, conditions)

    @classmethod
    def k_regular(cls, agents: Agents, degree: int | None = None, *, seed: int = 0) -> Self:
        """A random connected graph in which everyone has `degree` neighbours, by default 4."""
        return cls._build(agents, generators.k_regular, degree, seed)

    @classmethod
    def erdos_renyi(cls, agents: Agents, p: float | None = None, *, seed: int = 0) -> Self:
        """A connected draw of G(N, p), by default with p = 2 ln(N) / N."""
        return cls._build(agents, generators.erdos_renyi, p, seed)

    @classmethod
    def gnm(cls, agents: Agents, edges: int | None = None, *, seed: int = 0) -> Self:
        """A connected draw of G(N, m), by default with (N - 1) ln(N) edges."""
        return cls._build(agents, generators.gnm, edges, seed)

    @classmethod
    def geometric(cls, agents: Agents, radius: float | None = None, *, seed: int = 0) -> Self:
        """A connected draw of points in the unit square, linked when within `radius`."""
        return cls._build(agents, generators.geometric, radius, seed)

    @property
    def n_agents(self) -> int:
        return len(self.agents)

    @property
    def local_agents(self) -> tuple[Hashable, ...]:
        """The agents of this process: a block of `agents`, or without `comm` all of them."""
        return self.agents[self._placement.agents]

    @property
    def traffic(self) -> Traffic:
        """All that has been sent here, by any critic. `critic.traffic` is one critic's part."""
        return Traffic(*self._tally.counts)

    @property
    def weights(self) -> sparse.csr_array:
        """The sparse (N, N) mixing matrix W. Agent i gives weight W[i, j] to agent j.

        It is the mean matrix of a `changing` network, and knows nothing of gossip or faults.
        """
        return self._topology.weights

    @cached_property
    def laplacian(self) -> sparse.csr_array:
        """The sparse (N, N) graph Laplacian: degrees minus links, whatever their weights."""
        return mixing.laplacian_of(self.weights)

    @property
    def spectral_gap(self) -> float:
        """1 minus the second largest size of W's eigenvalues: the rate at which gossip agrees."""
        return self._topology.spectral_gap

    @property
    def laplacian_extremes(self) -> tuple[float, float]:
        """The Laplacian's second smallest eigenvalue (0 if disconnected) and its largest."""
        if not mixing.is_symmetric(self.laplacian):
            raise ValueError(
                "the network has links that work one way only, so its Laplacian's eigenvalues "
                "are not real numbers"
            )
        spectrum = self._topology.laplacian_spectrum
        return spectrum.smallest if self._topology.is_connected else 0.0, spectrum.largest

    def __repr__(self) -> str:
        conditions = self._topology.conditions
        if conditions.share is not None:
            rounds = f"a server that hears {conditions.share:.0%} a round"
        elif conditions.gossip_seed is not None:
            rounds = "one pair a round"
        elif len(self._topology.matrices) > 1:
            order = "in turn" if conditions.shuffle_seed is None else "at random"
            rounds = f"{len(self._topology.matrices)} graphs {order}"
        else:
            rounds = f"{self._topology.n_edges} messages a round"
        settings = conditions.faults
        if conditions.crashes:
            settings["crashes"] = {self.agents[place]: when for place, when in conditions.crashes}
        if conditions.attack:
            settings["liars"] = [self.agents[place] for place in conditions.liars]
            settings["attack"] = getattr(conditions.attack, "__name__", conditions.attack)
        for name in ("trim", "bits", "keep", "masked"):
            if value := getattr(conditions, name):
                settings[name] = value
        listed = "".join(f", {name}={value!r}" for name, value in settings.items())
        return f"Network({self.n_agents} agents, {rounds}{listed})"

    def _with(self, **changes: Any) -> Self:
        """A new network with these fields of its `Conditions` changed."""
        conditions = self._topology.conditions._replace(**changes)
        if conditions.masked and (conditions.attack or conditions.trim):
            raise ValueError(
                "masks hide the very messages that agents must compare to leave out lies: use "
                "masked() without attacked() and robust()"
            )
        return self._of(self._topology.matrices, self.agents, conditions, self._placement.comm)

    def _places(self, name: str, agents: Iterable[Hashable]) -> list[int]:
        """Where the agents that an argument names are, who must not be all."""
        place_of = {agent: place for place, agent in enumerate(self.agents)}
        places = []
        for agent in agents:
            if not isinstance(agent, Hashable) or agent not in place_of:
                raise ValueError(
                    f"{name} has {agent!r:.80}, but the network's agents are {self.agents!r:.200}"
                )
            places.append(place_of[agent])
        if len(set(places)) == self.n_agents:
            raise ValueError(f"{name} has every agent of the network: leave at least one out")
        return places

    def _checked_crashes(self, crashes: Mapping[Any, int]) -> tuple[tuple[int, int], ...]:
        if not isinstance(crashes, Mapping):
            raise ValueError(f"crashes must be a dict {{agent: round}}, got {crashes!r:.80}")
        rounds = [checks.integer(f"crashes[{key!r}]", when, 0) for key, when in crashes.items()]
        return tuple(sorted(zip(self._places("crashes", crashes), rounds, strict=True)))

    @classmethod
    def _build(cls, agents: Agents, make: Callable[..., nx.Graph], *arguments: Any) -> Self:
        labels = as_labels(agents)
        network = cls(make(len(labels), *arguments))
        network.agents = labels
        return network

    @classmethod
    def _of(
        cls,
        matrices: Sequence[sparse.csr_array],
        agents: tuple[Hashable, ...],
        conditions: Conditions = _RELIABLE,
        comm: Any = None,
    ) -> Self:
        network = cls.__new__(cls)
        kind = Topology if conditions.share is None else Server
        network._set_up(kind(matrices, conditions), agents, comm)
        return network

    def _set_up(self, topology: Topology, agents: tuple[Hashable, ...], comm: Any) -> None:
        self.agents = agents
        self._topology = topology
        self._placement = place_agents(comm, topology, agents)
        self._tally = Tally()


# What the rest of marlpe asks of a network. These are functions, so that users do not meet them.


def topology_of(network: Network) -> Topology:
    return network._topology


def placement_of(network: Network) -> Placement:
    return network._placement


def tally_of(network: Network) -> Tally:
    return network._tally


def require_fixed(network: Network, what: str) -> None:
    """Refuse a network that differs from round to round, as the start of `what`."""
    topology = network._topology
    if len(topology.matrices) > 1 or topology.conditions != _RELIABLE:
        raise ValueError(f"{what} must be made from a fixed, reliable one, got {network!r}")
    _require_shares(topology, what)


def for_agents(network: Network, agents: tuple[Hashable, ...]) -> Network:
    """The network with its agents in the order of an environment's, all in this process."""
    network._placement.require_one_process("this")
    order = np.argsort(columns(network.agents, agents))
    if network.agents == tuple(range(len(agents))):  # node k is agent_k, wherever that is listed
        order = np.array(ranks(agents) or order)
    if np.array_equal(order, np.arange(len(agents))):
        return network
    matrices = _matrices_for(network, [network.agents[place] for place in order])
    return Network._of(matrices, agents, network._topology.conditions.among(order.tolist()))


def restricted(network: Network, places: Sequence[int], agents: tuple[Hashable, ...]) -> Network:
    """The links and faults among the agents at these places, with the weights of such a graph."""
    topology = network._topology
    if (share := topology.conditions.share) is not None:
        return Network.server(agents, share, topology.conditions.sampling_seed)
    matrices = [mixing.reweighted(matrix[places][:, places]) for matrix in topology.matrices]
    has_links = any(matrix.nnz > len(agents) for matrix in matrices)
    conditions = topology.conditions.among(places)
    if not has_links:
        conditions = Conditions(crashes=conditions.crashes, liars=conditions.liars)
    elif topology.conditions.liars and not conditions.liars:  # trimming could only lose rewards
        conditions = conditions._replace(attack=None, trim=0)
    return Network._of(matrices, agents, conditions)


def network_to_tree(network: Network) -> dict[str, Any]:
    """The links and faults, as plain values and arrays."""
    topology = network._topology
    first, *later = ((each.data, each.indices, each.indptr) for each in topology.matrices)
    conditions = topology.conditions.without_code()
    return {"weights": first, "later_weights": later, "chance": conditions}


def network_from_tree(tree: dict[str, Any], agents: list[Any], comm: Any) -> Network:
    """The inverse of `network_to_tree`."""
    matrices = []
    for parts in (tree["weights"], *tree.get("later_weights", ())):
        weights = sparse.csr_array(parts, shape=(len(agents), len(agents)))
        weights.check_format()
        matrices.append(mixing.checked_weights(weights))
    conditions = Conditions(**tree.get("chance", {}))
    return Network._of(matrices, as_labels(agents), conditions, comm)


def _matrices_for(network: Network, agents: Sequence[Hashable]) -> list[sparse.csr_array]:
    """The network's matrices for `agents`, among whom any that it lacks are alone."""
    matrices = network._topology.matrices
    if tuple(agents) == network.agents:
        return list(matrices)
    place_of = {agent: place for place, agent in enumerate(agents)}
    places = np.array([place_of[agent] for agent in network.agents])
    return [mixing.placed(matrix, places, len(agents)) for matrix in matrices]


def _require_shares(topology: Topology, what: str) -> None:
    if topology.blocks.data.min() < 0 or topology.blocks.diagonal().min() <= 0:
        raise ValueError(
            f"{what} needs weights of at least 0, with some on each agent itself, or it may "
            "never settle: use those of Network(graph)"
        )


def _in_order(labels: Iterable[Hashable]) -> tuple[Hashable, ...]:
    agents = as_labels(labels)
    are_integers = all(issubclass(kind, Integral) for kind in set(map(type, agents)))
    if are_integers and set(agents) == set(range(len(agents))):
        return tuple(range(len(agents)))
    return agents


def _checked_seed(seed: int) -> int:
    return checks.integer("seed", seed, 0, 2**128)
