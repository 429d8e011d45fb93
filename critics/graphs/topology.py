"""A network's links and weights, without its agents' names, and what follows from them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigs

from marlpe._core.arrays import Floats, Integers
from marlpe.critics.graphs import mixing, plans
from marlpe.critics.graphs.rounds import Conditions, Rounds, Weighting
from marlpe.critics.graphs.spectrum import Spectrum


class Topology:
    """Mixing matrices that take turns, with their faults.

    Attributes:
        weights: the mean of the matrices.
        n_links: the messages in a round in which every link is up.
    """

    def __init__(self, matrices: Sequence[sparse.csr_array], chance: Conditions) -> None:
        self.matrices, self.chance = tuple(matrices), chance
        self.weights = sum(matrices[1:], matrices[0]) / len(matrices)
        self.n_agents, self.n_links = self.weights.shape[0], int(mixing.links_of(self.weights).nnz)
        self._plans: dict[float, Floats] = {}
        self._rounds: dict[Weighting, Rounds] = {}

    def rounds(self, use: Weighting) -> Rounds:
        if use not in self._rounds:
            self._rounds[use] = Rounds(self.matrices, self.chance, use)
        return self._rounds[use]

    @cached_property
    def reliable_rounds(self) -> Rounds:
        """Those of the mean matrix, without faults."""
        return Rounds([self.weights], Conditions(), "mix")

    def plan(self, tol: float) -> Floats:
        """The sound rounds that average to within `tol`, as rows of a pull and a momentum."""
        if tol not in self._plans:
            if self.n_links == 0:
                plan: plans.Plan = []
            elif self.is_symmetric and not self.parts.any() and self.spectrum.smallest > 0:
                plan = plans.fast_plan(self.weights, self.spectrum, tol)
            else:
                plan = plans.gossip_plan(self.weights, tol)
            self._plans[tol] = np.array(plan, dtype=float).reshape(-1, 2)
        return self._plans[tol]

    def wrong_sum(self, axis: int) -> tuple[int, float] | None:
        """A row or a column of some matrix that does not sum to 1, and its sum."""
        return next(filter(None, (mixing.wrong_sum(each, axis) for each in self.matrices)), None)

    def room_to_oscillate(self, enough: float) -> float:
        """How far the smallest eigenvalue of any round's W is above -1, if less than `enough`."""
        least_own = min(matrix.diagonal().min() for matrix in self.matrices)
        if 2 * least_own >= enough or self.chance.gossip_seed is not None:
            return enough
        return float(np.clip(2 - self._strongest_pull, mixing.SUM_TOLERANCE, enough))

    @cached_property
    def parts(self) -> Integers:
        """For each agent, the number of the group in which all can reach each other."""
        return connected_components(self.weights, connection="strong")[1]

    @cached_property
    def is_symmetric(self) -> bool:
        return all(map(mixing.is_symmetric, self.matrices))

    @cached_property
    def can_push(self) -> bool:
        return not self.wrong_sum(mixing.COLUMNS)

    @property
    def push_weighting(self) -> Weighting:
        """Weights whose columns are off cannot be pushed with. They mix, and the masses stay 1."""
        return "push" if self.can_push else "mix"

    @property
    def has_pending(self) -> bool:
        """Whether pushed shares can be held up on a link."""
        return self.can_push and self.chance.message_loss > 0

    @cached_property
    def is_balanced(self) -> bool:
        """Whether every round is doubly stochastic, faults included."""
        one_way = self.chance.message_loss or (self.chance.link_failure and not self.is_symmetric)
        return self.can_push and not (one_way or self.wrong_sum(mixing.ROWS))

    @cached_property
    def least_mass(self) -> float:
        """The least that any agent comes to hold, when each pushes a mass of 1 over sound links."""
        mass, least = np.ones(self.n_agents), 1.0
        for _ in range(plans.MOST_GOSSIP_ROUNDS if self.can_push else 0):
            previous, mass = mass, (mass + self.weights @ mass) / 2
            least = min(least, mass.min())
            if least < 1e-12 or np.all(np.abs(mass - previous) <= 1e-6 * mass):
                break
        return float(least)

    @cached_property
    def spectral_gap(self) -> float:
        if self.n_agents == 1:
            return 1.0
        if self.parts.any():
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
        identity = sparse.eye_array(self.n_agents)
        return max(Spectrum(identity - (each + each.T) / 2).largest for each in self.matrices)
