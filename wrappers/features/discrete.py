"""Maps of states that are whole numbers, with shape (...)."""

from dataclasses import dataclass

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats, Integers
from marlpe.wrappers.features.base import (
    MOST_FEATURES,
    Array,
    FeatureMap,
    WarmUp,
    require_single_numbers,
    state_indices,
)


@dataclass(frozen=True, eq=False)
class OneHot(FeatureMap):
    """One feature for each of n states, numbered from `start`. By default n is the space's.

    With `fold`, states that are a multiple of n apart share a feature.
    """

    n: int | None = None
    start: int = 0
    fold: bool = False

    def __post_init__(self) -> None:
        if self.n is not None:
            checks.integer("the number of one-hot features", self.n, 1, MOST_FEATURES)

    def apply(self, states: Array, step: Array) -> Floats:
        if self.n is None:
            raise self._unfitted("n")
        folded = states % self.n if self.fold else states
        return one_hot(state_indices(folded, self.n, self.start), self.n)

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        require_single_numbers(self, warm_up)
        if self.n is not None:
            return self
        if warm_up.space is None:
            raise ValueError(
                "OneHot needs n, because the environment's states have no Discrete space"
            )
        return OneHot(int(warm_up.space.n), int(warm_up.space.start))


def one_hot(indices: Integers, n: int) -> Floats:
    """(..., n): zeros, with a 1 at each of `indices`, (...), which must be from 0 to n - 1."""
    features = np.zeros(indices.size * n)
    features[np.arange(0, features.size, n) + indices.ravel()] = 1
    return features.reshape(*indices.shape, n)
