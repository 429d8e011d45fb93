"""Maps of states that are whole numbers."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats, Integers
from marlpe.wrappers.features.base import (
    MOST_FEATURES,
    Array,
    FeatureMap,
    VectorMap,
    WarmUp,
    require_single_numbers,
    state_indices,
)

_PRIME = 2**31 - 1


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


@dataclass(frozen=True, eq=False)
class SeenStates(VectorMap):
    """One-hot features for vectors of whole numbers, of which there could be very many.

    Each state that the warm-up saw has a feature of its own. All others share `n_spare` more.
    """

    n_spare: int
    multipliers: Any = None  # (k,): a state's key is its product with these
    keys: Any = None  # of the states that were seen, in order

    def apply(self, states: Array, step: Array) -> Floats:
        if self.keys is None:
            raise self._unfitted("keys")
        keys = _keys(states, self.multipliers)
        n_seen = len(self.keys)
        places = np.minimum(np.searchsorted(self.keys, keys), n_seen - 1)
        spare_places = n_seen + keys % _PRIME % self.n_spare
        indices = np.where(self.keys[places] == keys, places, spare_places)
        return one_hot(indices, n_seen + self.n_spare)

    def fit_vectors(self, warm_up: WarmUp) -> FeatureMap:
        if self.keys is not None:
            return self
        multipliers = 2 * warm_up.rng.integers(2**62, size=warm_up.states.shape[1]) + 1
        keys = np.unique(_keys(warm_up.states, np.asarray(multipliers)))
        return SeenStates(self.n_spare, multipliers, keys)


def _keys(states: Array, multipliers: Integers) -> Integers:
    """A hash of each state. The sum overflows, as is meant."""
    whole = np.clip(states.astype(float), -(2.0**62), 2.0**62).astype(np.int64)
    return np.einsum("...k,k", whole, multipliers)


def count_states(states: Array) -> tuple[int, float]:
    """How many distinct rows there are, and about how many more a longer run would find.

    The second is Chao's estimate, from the numbers of rows that came only once, and twice.
    """
    has_changed = np.append(True, (states[1:] != states[:-1]).any(1))  # a stay is one visit
    # By hashes, since sorting rows takes several copies of all. Adding 0 turns -0.0 into 0.0.
    counts = Counter(hash((row + 0).tobytes()) for row in compress(states, has_changed))
    visits = np.array(list(counts.values()))
    if visits.max() == 1:  # nothing says that they are few
        return len(visits), math.inf
    once, twice = np.bincount(visits, minlength=3)[1:3].tolist()
    return len(visits), once * (once - 1) / (2 * (twice + 1))


def one_hot(indices: Integers, n: int) -> Floats:
    """(..., n): zeros, with a 1 at each of `indices`, (...), which must be from 0 to n - 1."""
    features = np.zeros(indices.size * n)
    features[np.arange(0, features.size, n) + indices.ravel()] = 1
    return features.reshape(*indices.shape, n)
