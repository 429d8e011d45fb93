"""Maps of states that are whole numbers, with shape (...)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from marlpe._core import checks
from marlpe._core.arrays import Floats, Integers, as_finite
from marlpe.wrappers.features.base import MOST_FEATURES, FeatureMap, WarmUp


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

    def apply(self, states: NDArray[Any], step: NDArray[Any]) -> Floats:
        if self.n is None:
            raise self._unfitted("n")
        return one_hot(_rows(states % self.n if self.fold else states, self.n, self.start), self.n)

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        _require_numbers(self, warm_up)
        if self.n is not None:
            return self
        if warm_up.space is None:
            raise ValueError(
                "OneHot needs n, because the environment's states have no Discrete space"
            )
        return OneHot(int(warm_up.space.n), int(warm_up.space.start))


@dataclass(frozen=True, eq=False)
class Table(FeatureMap):
    """The rows of an (S, d) table, for the states numbered from `start`."""

    table: Any
    start: int = 0

    def __post_init__(self) -> None:
        table = as_finite("table", self.table).copy()
        if table.ndim != 2 or not table.size:
            raise ValueError(f"the table of features has shape {table.shape}: expected (S, d)")
        object.__setattr__(self, "table", table)

    def apply(self, states: NDArray[Any], step: NDArray[Any]) -> Floats:
        return self.table.take(_rows(states, len(self.table), self.start), axis=0)

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        _require_numbers(self, warm_up)
        space = warm_up.space or Discrete(len(self.table), start=self.start)
        if space.n != len(self.table):
            raise ValueError(
                f"the table of features has {len(self.table)} rows, but there are {space.n} states"
            )
        return Table(self.table, int(space.start))


def one_hot(places: Integers, n: int) -> Floats:
    """(..., n): zeros, with a 1 at each of `places`, (...), which must be from 0 to n - 1."""
    features = np.zeros(places.size * n)
    features[np.arange(0, features.size, n) + places.ravel()] = 1
    return features.reshape(*places.shape, n)


def _rows(states: NDArray[Any], n: int, start: int) -> Integers:
    is_whole = states.dtype.kind != "f" or states == states.round()
    if (odd := states[~((states >= start) & (states < start + n) & is_whole)]).size:
        raise ValueError(
            f"states must be whole numbers from {start} to {start + n - 1}, got {odd[0]}"
        )
    return np.asarray(states.astype(np.int64) - start)


def _require_numbers(features: FeatureMap, warm_up: WarmUp) -> None:
    if warm_up.states.ndim != 1:
        raise ValueError(
            f"{type(features).__name__} needs states that are single whole numbers, but these have "
            f"shape {warm_up.states.shape[1:]}"
        )
