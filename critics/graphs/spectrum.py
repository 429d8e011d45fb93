"""Eigenvalues of Laplacians: a graph's own, or I - W for symmetric weights W."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import ArpackNoConvergence, eigsh

from marlpe._core.arrays import Floats

DENSE_LIMIT = 2000  # the most agents for which every eigenvalue is computed


class Spectrum:
    """The eigenvalues of a symmetric matrix with zero row sums, but for the constant vector's."""

    def __init__(self, laplacian: sparse.csr_array, dense_limit: int = DENSE_LIMIT) -> None:
        self.laplacian = laplacian
        self.is_small = laplacian.shape[0] <= dense_limit

    @cached_property
    def values(self) -> Floats:
        """All N - 1 of them, ascending. Only for small graphs."""
        values = np.linalg.eigvalsh(self.laplacian.toarray())
        return np.delete(values, np.abs(values).argmin())

    @cached_property
    def smallest(self) -> float:
        if self.is_small:
            return float(self.values[0]) if len(self.values) else 0.0
        values = self._outermost(2, "SA", beyond=-1e-10)
        return float(np.delete(values, np.abs(values).argmin())[0])

    @cached_property
    def largest(self) -> float:
        if self.is_small:
            return float(self.values[-1]) if len(self.values) else 0.0
        bound = abs(self.laplacian).sum(axis=1).max()
        return float(self._outermost(1, "LA", beyond=bound + 1e-10)[0])

    def _outermost(self, count: int, end: str, beyond: float) -> Floats:
        # Lanczos is quick on well-connected graphs, whose factors would be dense. Where it stalls,
        # the graph is long and thin, and factoring it for shift-and-invert is cheap.
        start = np.random.default_rng(0).standard_normal(self.laplacian.shape[0])
        options = {"k": count, "v0": start, "return_eigenvectors": False, "tol": 1e-8}
        shifted = self.laplacian + sparse.eye_array(len(start))  # ARPACK's tolerance is relative
        try:
            return eigsh(shifted, which=end, ncv=40, maxiter=100, **options) - 1
        except ArpackNoConvergence:
            return eigsh(self.laplacian.tocsc(), sigma=beyond, **options)
