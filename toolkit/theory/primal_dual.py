"""The mean dynamics of `PrimalDualTD`."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import expm

from marlpe._core import checks
from marlpe._core.arrays import Floats, as_finite
from marlpe._core.numerics.threads import scipy_threads
from marlpe.critics import Network
from marlpe.critics.network import require_fixed
from marlpe.theory.certificates import Certificate, lyapunov_matrix
from marlpe.theory.problem import Problem, by_agent, network_of

_MOST_WEIGHTS = 4000  # the certificate is a dense matrix with twice as many rows


def stability_limit(network: Any) -> float:
    """1 / lambda_max(L), for a `Network` or a graph. `step_size * eta` must stay below it.

    This is the limit of the mixing alone. `PrimalDualODE.largest_step` also counts the problem.
    """
    network = network if isinstance(network, Network) else Network(network)
    require_fixed(network, "the network of a bound or certificate")
    _, lambda_max = network.laplacian_extremes
    return 1 / lambda_max if lambda_max else np.inf


class PrimalDualODE:
    """What `PrimalDualTD` follows for small steps, at the time that its step sizes add up to.

        w_i' = A w_i + b_i - eta (L w)_i - eta (L u)_i
        u_i' = eta (L w)_i

    A and b are the problem's `drift` and `targets`, and L is the graph Laplacian.

    Attributes:
        equilibrium: the weights, all w*, and the dual vectors of mean zero: (2, N, d).
        decay_rate: the true rate r at which the distance to equilibrium falls, as exp(-r t).
        largest_step: the step size beyond which even the mean of the updates diverges.
    """

    def __init__(self, problem: Problem, network: Any, eta: float) -> None:
        self._problem = problem
        self._eta = checks.positive("eta", eta)
        checks.integer("agents times features", problem.targets.size, 1, _MOST_WEIGHTS)
        network = network_of(problem, network)
        if network.laplacian_extremes[0] == 0:  # this also refuses one-way links
            raise ValueError("the primal-dual dynamics need a connected network")
        self._laplacian = network.laplacian.toarray().astype(float)
        self._spectrum, self._modes = np.linalg.eigh(self._laplacian)
        self._spectrum[0] = 0

        # At rest eta L u = A w* + b, which L's eigenvectors other than the constant one solve.
        updates = problem.drift @ problem.fixed_point + problem.targets
        varying = self._modes[:, 1:]
        dual = varying / (self._eta * self._spectrum[1:]) @ (varying.T @ updates)
        self.equilibrium = np.stack([np.broadcast_to(problem.fixed_point, dual.shape), dual])

        # Along each eigenvector of L the system is one of size 2 d, apart from all the others.
        self._blocks = np.array([self._system(np.array([[value]])) for value in self._spectrum])
        roots = np.append(np.linalg.eigvals(problem.drift), np.linalg.eigvals(self._blocks[1:]))
        self.decay_rate = float(-roots.real.max())
        self.largest_step = float(np.min(-2 * roots.real / np.abs(roots) ** 2))  # |1 + a root| = 1

    @cached_property
    def matrix(self) -> Floats:
        """E, (2 N d, 2 N d), such that z' = E z for z = (state - equilibrium).ravel()."""
        return self._system(self._laplacian)

    @cached_property
    def certificate(self) -> Certificate:
        """Lemma 4.1's, for the errors of the weights and of the dual vectors, each flattened."""
        n, d = self._problem.targets.shape
        eta = self._eta
        lambda_min, lambda_max = self._spectrum[[1, -1]].tolist()  # of those above 0
        contraction = (1 - self._problem.gamma) * self._problem.least_variance
        b = (8 + eta + 4 * (eta * lambda_max) ** 2) / (eta * contraction)
        margin = min(1.0, eta * lambda_min**2)
        return Certificate(
            matrix=lyapunov_matrix(b, np.kron(self._laplacian, np.eye(d))),
            projector=np.kron(np.eye(n) - 1 / n, np.eye(d)),
            margin=margin,
            rate=margin / (b + lambda_max),
        )

    def solve(self, times: Any, initial_weights: Any = None, initial_dual: Any = None) -> Floats:
        """The weights and the dual vectors at these times, (2, *times, N, d), by default from 0."""
        times = as_finite("times", times)
        if times.min(initial=0) < 0:
            raise ValueError(f"times must be at least 0, got {times.min():g}")
        weights = by_agent(self._problem, "initial_weights", initial_weights)
        dual = by_agent(self._problem, "initial_dual", initial_dual)
        start = np.hstack([weights, dual]) - np.hstack(list(self.equilibrium))  # (N, 2 d)
        by_mode = self._modes.T @ start
        states = np.empty((2, *times.shape, *weights.shape))
        for index, time in np.ndenumerate(times):
            with scipy_threads(by_mode.shape[1]):
                flows = expm(time * self._blocks)
            errors = self._modes @ np.einsum("mij,mj->mi", flows, by_mode)
            states[:, *index] = self.equilibrium + np.hsplit(errors, 2)
        return states

    def _system(self, laplacian: Floats) -> Floats:
        """[[A - eta L, -eta L], [eta L, 0]], with A for each agent and L for each feature."""
        drift = self._problem.drift
        own = np.kron(np.eye(len(laplacian)), drift)
        mixing = self._eta * np.kron(laplacian, np.eye(len(drift)))
        return np.block([[own - mixing, -mixing], [mixing, np.zeros_like(mixing)]])
