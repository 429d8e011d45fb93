"""Ridge regressions on the same features, one for each of a few penalties.

The last feature is a constant, which has no penalty. With n samples of d features it factorises
matrices of d rows, or of n rows where that takes less time.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from marlpe._core.arrays import Floats
from marlpe._core.numerics.threads import scipy_threads

PENALTIES = (3e-5, 1e-3, 3e-2)  # for each sample, on a feature whose range is 1
_OFFSET_SHARE = 1e-4  # of a feature's square, which counts as range, so that a constant has some
_FEW_SAMPLES = 0.7  # for each feature. Around here both ways take equally long


class Sums:
    """What a regression on some features, (n, d), needs of them and of the returns, (n, k)."""

    def __init__(self, features: NDArray[np.float32], returns: Floats) -> None:
        self.features = features
        self.least = features.min(0)
        self.most = features.max(0)
        wide = features.astype(float)
        self.products = wide.T @ returns
        self.diagonal = np.einsum("nd,nd->d", wide, wide)

    @cached_property
    def squares(self) -> Floats:
        """(d, d)."""
        wide = self.features.astype(float)
        return wide.T @ wide


class Ridges:
    """The regressions on the samples of all these parts together."""

    def __init__(self, parts: Sequence[Sums]) -> None:
        self.n_samples = sum(len(part.features) for part in parts)
        self.products = np.sum([part.products for part in parts], axis=0)
        # By the range and not the spread, or a rare feature would get almost no ridge.
        most = np.max([part.most for part in parts], axis=0).astype(float)
        ranges = most - np.min([part.least for part in parts], axis=0)
        diagonal = np.sum([part.diagonal for part in parts], axis=0)
        sizes = self.n_samples * ranges**2 + _OFFSET_SHARE * diagonal
        sizes[sizes == 0] = 1.0
        sizes[-1] = 0.0
        kind = _BySample if self.n_samples < _FEW_SAMPLES * len(sizes) else _ByFeature
        self._systems = kind(parts, sizes)

    def solve(self, products: Floats) -> list[Floats]:
        """For each penalty, the weights that give these products with the features, (d, k)."""
        return self._systems.solve(products)


class _ByFeature:
    """The normal equations, (X^T X + penalty diag(sizes)) w = products."""

    def __init__(self, parts: Sequence[Sums], sizes: Floats) -> None:
        self._factors = _factors(sum(part.squares for part in parts), sizes)

    def solve(self, products: Floats) -> list[Floats]:
        return [_solve(factor, products) for factor in self._factors]


class _BySample:
    """The same weights by Woodbury's identity, for features Z that are centred and scaled:

    (Z^T Z + penalty)^-1 = (1 - Z^T (Z Z^T + penalty)^-1 Z) / penalty
    """

    def __init__(self, parts: Sequence[Sums], sizes: Floats) -> None:
        features = np.concatenate([part.features[:, :-1] for part in parts], dtype=float)
        self._mean = features.mean(0)
        self._scales = np.sqrt(sizes[:-1, None])
        self._scaled = (features - self._mean) / self._scales.T
        self._factors = _factors(self._scaled @ self._scaled.T, np.ones(len(features)))

    def solve(self, products: Floats) -> list[Floats]:
        totals = products[-1]
        centred = (products[:-1] - np.outer(self._mean, totals)) / self._scales
        by_sample = self._scaled @ centred
        solutions = []
        for penalty, factor in zip(PENALTIES, self._factors, strict=True):
            explained = self._scaled.T @ _solve(factor, by_sample)
            slopes = (centred - explained) / penalty / self._scales
            constant = totals / len(self._scaled) - self._mean @ slopes
            solutions.append(np.vstack([slopes, constant]))
        return solutions


def _factors(squares: Any, sizes: Floats) -> list[Any]:
    """For each penalty, the Cholesky factor of squares + penalty diag(sizes)."""
    factors = []
    for penalty in PENALTIES:
        matrix = squares.copy()
        matrix[np.diag_indices_from(matrix)] += penalty * sizes
        with scipy_threads(len(matrix)):
            # It is symmetric, and as its transpose LAPACK needs no copy.
            factors.append(cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False))
    return factors


def _solve(factor: Any, targets: Floats) -> Floats:
    with scipy_threads(len(targets)):
        return cho_solve(factor, targets, check_finite=False)
