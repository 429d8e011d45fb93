"""A network's links and weights, without its agents' names, and what follows from them."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigs

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe.critics.graphs import mixing, plans
from marlpe.critics.graphs.conditions import Conditions
from marlpe.critics.graphs.links import Links
from marlpe.critics.graphs.rounds import Rounds, Weighting
from marlpe.critics.graphs.spectrum import Spectrum
from marlpe.critics.graphs.trees import Tree, spanning_tree

_MOST_PUSHES = 200_000  # rounds, in the search for the least mass
_DENSE_BLOCKS = 300  # rows. With more, Lanczos is the quicker way to their largest eigenvalue
_MOST_REMEMBERED = 2**13

Found = TypeVar("Found")


class Topology:
    """Mixing matrices that take turns, with their faults.

    Attributes:
        has_one_graph: whether every round has the same links, faults aside.
        plan_matrix: for the latest tolerance only, the dense matrix that has its plan's effect.
    """

    def __init__(self, matrices: Sequence[sparse.csr_array], conditions: Conditions) -> None:
        self.matrices = tuple(matrices)
        self.conditions = conditions
        self.n_agents = matrices[0].shape[0]
        self.has_one_graph = len(matrices) == 1 and conditions.gossip_seed is None
        self.plan_matrix: dict[float, Floats] = {}
        self._rounds: dict[Weighting, Rounds] = {}
        self._trees: dict[int, Tree] = {}  # by the number of agents that have crashed
        self._plans: dict[float, Floats] = {}
        self._too_few_steps: dict[float, int] = {}  # for a plan with each tolerance
        self._remembered: dict[Hashable, Any] = {}

    @cached_property
    def blocks(self) -> sparse.csr_array:
        """The matrices along the diagonal of one, which is far quicker to search than each."""
        return mixing.along_diagonal(self.matrices) if len(self.matrices) > 1 else self.matrices[0]

    @cached_property
    def weights(self) -> sparse.csr_array:
        """The mean of the matrices."""
        if len(self.matrices) == 1:
            return self.matrices[0].copy()
        return mixing.folded(self.blocks, self.n_agents) / len(self.matrices)

    @cached_property
    def n_edges(self) -> int:
        """The messages in a round in which every link is up."""
        return int(self.weights.nnz - np.count_nonzero(self.weights.diagonal()))

    @cached_property
    def links(self) -> Links:
        return Links.of(self.blocks, self.n_agents)

    @cached_property
    def link_weights(self) -> Floats:
        """The mean matrix's weight on each of `links`."""
        return self.links.weights_in(self.weights)

    @cached_property
    def without_faults(self) -> "Topology":
        """That of the mean matrix in every round."""
        return Topology([self.weights], Conditions())

    def rounds(self, weighting: Weighting = "mix") -> Rounds:
        if weighting not in self._rounds:
            self._rounds[weighting] = Rounds(self.links, self.blocks, self.conditions, weighting)
        return self._rounds[weighting]

    def remembered(self, key: Hashable, find: Callable[[], Found]) -> Found:
        """What `find` gives, which must follow from this topology and the key alone."""
        found = self._remembered.get(key)
        if found is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            found = self._remembered[key] = find()
        return found

    @cached_property
    def is_liar(self) -> Flags:
        return np.isin(np.arange(self.n_agents), self.conditions.liars)

    def faulty(self, in_round: int) -> Flags:
        """(N,): the agents that lie, or have crashed by this round."""
        return self.is_liar | ~self.alive(in_round)

    def alive(self, in_round: int) -> Flags:
        """(N,): the agents that have not crashed by this round."""
        is_alive = np.ones(self.n_agents, bool)
        for agent, when in self.conditions.crashes:
            is_alive[agent] = in_round < when
        return is_alive

    def n_crashed(self, in_round: int) -> int:
        return sum(when <= in_round for _, when in self.conditions.crashes)

    def tree(self, in_round: int = 0) -> Tree:
        """The spanning tree of the agents that have not crashed by this round."""
        n_crashed = self.n_crashed(in_round)
        if n_crashed not in self._trees:
            self._trees[n_crashed] = spanning_tree(self.links, self.alive(in_round))
        return self._trees[n_crashed]

    def plan(self, tol: float, most_steps: int) -> Floats | None:
        """The rounds with the mean matrix that average to within `tol`: (pull, momentum) rows.

        The matrix must be symmetric and connected. Gives `None` if the plan has too many steps.
        """
        if tol not in self._plans:
            if most_steps <= self._too_few_steps.get(tol, 0):
                return None
            if not plans.may_take(most_steps, self.spectrum, tol, self.tree().inward.depths):
                self._too_few_steps[tol] = most_steps
                return None
            self._plans[tol] = np.array(plans.fast_plan(self.weights, self.spectrum, tol))
        plan = self._plans[tol]
        return plan if 0 < len(plan) <= most_steps else None

    def wrong_sum(self, axis: int) -> tuple[int, float] | None:
        """A row or a column of some matrix that does not sum to 1, and its sum."""
        fault = mixing.wrong_sum(self.blocks, axis)
        return (fault[0] % self.n_agents, fault[1]) if fault else None

    def room_to_oscillate(self, enough: float) -> float:
        """How far the smallest eigenvalue of any round's W is above -1, if less than `enough`."""
        least_own = self.blocks.diagonal().min()
        if 2 * least_own >= enough or self.conditions.gossip_seed is not None:
            return enough
        return float(np.clip(2 - self._strongest_pull, mixing.SUM_TOLERANCE, enough))

    @cached_property
    def parts(self) -> Integers:
        """For each agent, the number of the group in which all can reach each other."""
        return connected_components(self.weights, connection="strong")[1]

    @property
    def is_connected(self) -> bool:
        return not self.parts.any()

    @cached_property
    def is_symmetric(self) -> bool:
        return mixing.is_symmetric(self.blocks)

    @cached_property
    def can_push(self) -> bool:
        """Whether what each agent sends and keeps sums to what it had."""
        return not self.wrong_sum(mixing.COLUMNS)

    @property
    def push_weighting(self) -> Weighting:
        """Weights whose columns are off cannot be pushed with. They mix, and the masses stay 1."""
        return "push" if self.can_push else "mix"

    @cached_property
    def is_balanced(self) -> bool:
        """Whether every round is doubly stochastic, faults included."""
        # Other faults strike both ends of a link alike, which keeps symmetric weights balanced.
        if self.conditions.message_loss or (self.conditions.drops_links and not self.is_symmetric):
            return False
        return self.can_push and not self.wrong_sum(mixing.ROWS)

    @cached_property
    def least_mass(self) -> float:
        """The least that any agent comes to hold, when each pushes a mass of 1 without faults."""
        least = 1.0
        if not self.can_push:
            return least
        mass = np.ones(self.n_agents)
        for _ in range(_MOST_PUSHES):
            previous = mass
            mass = (mass + self.weights @ mass) / 2
            least = min(least, mass.min())
            if least < 1e-12 or np.all(np.abs(mass - previous) <= 1e-6 * mass):
                break
        return float(least)

    @cached_property
    def spectral_gap(self) -> float:
        if self.n_agents == 1:
            return 1.0
        if not self.is_connected:
            return 0.0
        if self.is_symmetric:
            return min(self.spectrum.smallest, 2 - self.spectrum.largest)
        if self.spectrum.is_small:
            values = np.linalg.eigvals(self.weights.toarray())
        else:
            values = eigs(self.weights, k=3, return_eigenvectors=False)
        return float(1 - np.sort(np.abs(values))[-2])

    @cached_property
    def spectrum(self) -> Spectrum:
        """That of I - W."""
        return Spectrum(sparse.eye_array(self.n_agents) - self.weights)

    @cached_property
    def laplacian_spectrum(self) -> Spectrum:
        """That of the graph with every link made to work both ways."""
        return Spectrum(mixing.laplacian_of(abs(self.weights) + abs(self.weights.T)))

    @cached_property
    def _strongest_pull(self) -> float:
        """The largest real part that an eigenvalue of I - W can have, in any round."""
        if len(self.matrices) == 1 and self.is_symmetric:
            return self.spectrum.largest
        pulls = sparse.eye_array(self.blocks.shape[0]) - (self.blocks + self.blocks.T) / 2
        return Spectrum(pulls, dense_limit=_DENSE_BLOCKS).largest
