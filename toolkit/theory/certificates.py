"""Quadratic Lyapunov functions of primal-dual dynamics."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats, as_finite

_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Certificate:
    """V = z^T S z, where z joins a primal error to the part of a dual error that matters.

    Along the dynamics, dV/dt <= -margin |z|^2, and V(t) <= exp(-rate t) V(0).

    Attributes:
        matrix: S, (2 n, 2 n).
        projector: (n, n), onto that part of the dual error. The rest never moves, and does nothing.
    """

    matrix: Floats
    projector: Floats
    margin: float
    rate: float

    def __call__(self, primal: Any, dual: Any) -> Floats:
        """V at errors of shape (..., n)."""
        primal = as_finite("primal", primal)
        dual = as_finite("dual", dual)
        n = len(self.projector)
        if primal.shape != dual.shape or primal.shape[-1:] != (n,):
            raise ValueError(
                f"primal and dual have shapes {primal.shape} and {dual.shape}: expected (..., {n})"
            )
        z = np.concatenate([primal, dual @ self.projector], -1)
        return np.sum(z @ self.matrix * z, -1)


def saddle_certificate(gradient: Any, constraint: Any) -> Certificate:
    """The primal-dual paper's Lemma 3.1 and Theorem 3.2, for u' = -U u - M v and v' = M u.

        S = [[b I, M], [M, b I]],   b = max((2 |M|^2 + 2 + |U|^2) / min eig(U + U^T), 4 |M|)

    The margin is min(1, m^2) for M's least nonzero eigenvalue m, and the rate is margin / b. This b
    is the proof's, and the margin bounds all of dV/dt: the lemma as printed is false.

    Args:
        gradient: U, (n, n), with U + U^T positive definite.
        constraint: M, (n, n), symmetric and positive semidefinite.
    """
    u = as_finite("gradient", gradient)
    m = as_finite("constraint", constraint)
    if u.ndim != 2 or not u.size or not u.shape == m.shape == u.shape[::-1]:
        raise ValueError(
            f"gradient and constraint have shapes {u.shape} and {m.shape}: expected (n, n) for both"
        )
    convexity = np.linalg.eigvalsh(u + u.T)[0]
    if convexity <= 0:
        raise ValueError(f"gradient must be positive definite, but U + U^T has {convexity:.3g}")
    values, vectors = np.linalg.eigh(m)
    rounding = _ROUNDING * np.abs(m).max()
    if np.abs(m - m.T).max() > rounding or values[0] < -rounding:
        raise ValueError("constraint must be symmetric and positive semidefinite")
    b = max((2 * values[-1] ** 2 + 2 + np.linalg.norm(u, 2) ** 2) / convexity, 4 * values[-1])
    nonzero = values > rounding
    margin = float(values[nonzero].min(initial=1) ** 2)
    projector = vectors[:, nonzero] @ vectors[:, nonzero].T
    return Certificate(lyapunov_matrix(b, m), projector, margin, float(margin / b))


def lyapunov_matrix(b: float, m: Floats) -> Floats:
    diagonal = b * np.eye(len(m))
    return np.block([[diagonal, m], [m, diagonal]])
