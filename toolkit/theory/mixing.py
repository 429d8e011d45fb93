"""How long a chain takes to forget where it started."""

from collections.abc import Callable

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe.theory.problem import Problem

_MOST_DOUBLINGS = 36


def mixing_time(problem: Problem, tolerance: float, distance: str = "updates") -> int:
    """The least k >= 1 such that from step k on, any start is within `tolerance` of stationarity.

    Args:
        distance: "updates" is the local-TD paper's, eq. 5: the norms of the errors in the drift
            and in the team's target. "total-variation" is the primal-dual paper's, of the state.
    """
    tolerance = checks.positive("tolerance", tolerance)
    checks.choice("distance", distance, ("updates", "total-variation"))
    measure = _update_distance(problem) if distance == "updates" else _total_variation

    # P, P^2, P^4, ..., each less its limit, so that they stay accurate however small they get.
    powers = [problem.transitions - problem.stationary]
    while measure(powers[-1]) > tolerance:
        if len(powers) > _MOST_DOUBLINGS:
            raise ValueError(
                f"the chain has not mixed after 2^{_MOST_DOUBLINGS} steps: it may be periodic"
            )
        powers.append(powers[-1] @ powers[-1])
    # The worst start's distance never grows, so the last step that is too far is found by halving.
    steps = 0
    excess = np.eye(len(problem.stationary))
    for doublings in reversed(range(len(powers) - 1)):
        later = excess @ powers[doublings]
        if measure(later) > tolerance:
            steps += 2**doublings
            excess = later
    return steps + 1


def _total_variation(excess: Floats) -> float:
    """The worst start's distance, from P^k less its limit, (S, S)."""
    return np.abs(excess).sum(1).max() / 2


def _update_distance(problem: Problem) -> Callable[[Floats], float]:
    """The like function for the errors in the expected drift and target."""
    phi = problem.features
    changes = problem.gamma * problem.transitions @ phi - phi
    drifts = phi[:, :, None] * changes[:, None]  # in each state, (S, d, d)
    targets = phi * problem.rewards.mean(1)[:, None]  # (S, d)
    return lambda excess: max(
        np.linalg.matrix_norm(np.tensordot(excess, drifts, 1), ord=2).max(),
        np.linalg.norm(excess @ targets, axis=1).max(),
    )
