"""Maps that let a linear critic fit curved value functions."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core import checks
from marlpe._core.arrays import Floats, as_floats
from marlpe._core.numerics.compiling import kernel
from marlpe.wrappers.features.base import MOST_FEATURES, Array, FeatureMap, VectorMap, WarmUp
from marlpe.wrappers.features.cosine import scaled_cosines
from marlpe.wrappers.features.discrete import one_hot


@dataclass(frozen=True, eq=False)
class Bias(FeatureMap):
    """The single feature 1, as in `Standardised() + Bias()`."""

    axes: int = 1  # of one state

    def apply(self, states: Array, step: Array) -> Floats:
        return np.ones((*states.shape[: states.ndim - self.axes], 1))

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        return Bias(warm_up.axes)


@dataclass(frozen=True, eq=False)
class Absolute(VectorMap):
    """The size of each number."""

    def apply(self, states: Array, step: Array) -> Floats:
        return np.abs(states, dtype=float)


@dataclass(frozen=True, eq=False)
class Squared(VectorMap):
    """The square of each number."""

    def apply(self, states: Array, step: Array) -> Floats:
        return np.square(states, dtype=float)


@dataclass(frozen=True, eq=False)
class Polynomial(VectorMap):
    """All products of 1 to `degree` of the numbers, the numbers themselves first."""

    degree: int = 2

    def __post_init__(self) -> None:
        checks.integer("degree", self.degree, 1, 100)

    def apply(self, states: Array, step: Array) -> Floats:
        size = states.shape[-1]
        count = math.comb(size + self.degree, self.degree) - 1
        checks.integer(f"the number of products of {size} numbers", count, 1, MOST_FEATURES)
        features = np.empty((*states.shape[:-1], count))
        features[..., :size] = states
        _multiply_out(features.reshape(-1, count), _tails(size, self.degree))
        return features


@dataclass(frozen=True, eq=False)
class RandomFourier(VectorMap):
    """n random cosines, whose products approximate a Gaussian kernel of that `width`.

    By default the width is the root mean square distance of the warm-up's states from their mean.
    """

    n: int = 256
    width: float | None = None
    frequencies: Any = None  # (k, n)
    phases: Any = None  # (n,)

    def __post_init__(self) -> None:
        checks.integer("n", self.n, 1, MOST_FEATURES)
        if self.width is not None:
            checks.positive("width", self.width)

    def apply(self, states: Array, step: Array) -> Floats:
        if self.frequencies is None:
            raise self._unfitted("frequencies")
        features = as_floats("states", states) @ as_floats("frequencies", self.frequencies)
        phases = np.full(features.shape[-1], self.phases, float)
        scaled_cosines(features.reshape(-1, len(phases)), phases, math.sqrt(2 / self.n))
        return features

    def fit_vectors(self, warm_up: WarmUp) -> FeatureMap:
        if self.frequencies is not None:
            return self
        width = self.width or math.sqrt(warm_up.states.var(0, dtype=float).sum()) or 1.0
        frequencies = warm_up.rng.standard_normal((warm_up.states.shape[1], self.n)) / width
        phases = warm_up.rng.uniform(0, 2 * np.pi, self.n)
        return RandomFourier(self.n, width, frequencies, phases)


@dataclass(frozen=True, eq=False)
class Tiles(VectorMap):
    """Tile coding: `tilings` shifted grids, each with `tiles` cells from `low` to `high`.

    Each number is tiled by itself, unless `joint`. The range is the warm-up's by default, and the
    outer cells take all that lies beyond it.
    """

    tiles: int = 8
    tilings: int = 4
    joint: bool = False
    low: Any = None
    high: Any = None

    def __post_init__(self) -> None:
        checks.integer("tiles", self.tiles)
        checks.integer("tilings", self.tilings)

    def apply(self, states: Array, step: Array) -> Floats:
        if self.low is None or self.high is None:
            raise self._unfitted("low and high")
        size = states.shape[-1]
        tiles = int(self.tiles)  # a NumPy integer could overflow
        n_cells = tiles**size if self.joint else tiles
        count = int(self.tilings) * n_cells * (1 if self.joint else size)
        checks.integer(f"the number of tiles of {size} numbers", count, 1, MOST_FEATURES)
        span = np.subtract(self.high, self.low, dtype=float)
        positions = (states.astype(float) - self.low) / np.where(span > 0, span, 1) * tiles
        if np.isnan(positions).any():
            raise ValueError("Tiles met a NaN: expected finite states, low and high")
        shifts = (np.arange(self.tilings)[:, None] - (self.tilings - 1) / 2) / self.tilings
        shifted = positions[..., None, :] + shifts  # (..., tilings, size), in cells
        cells = np.clip(shifted, 0, tiles - 1).astype(np.int64)
        if self.joint:
            cells = cells @ tiles ** np.arange(size)
        return one_hot(cells, n_cells).reshape(*states.shape[:-1], count)

    def fit_vectors(self, warm_up: WarmUp) -> FeatureMap:
        low = warm_up.states.min(0) if self.low is None else self.low
        high = warm_up.states.max(0) if self.high is None else self.high
        return replace(self, low=low, high=high)


@dataclass(frozen=True, eq=False)
class PairLengths(VectorMap):
    """The length of each pair of numbers, read as (x, y), and the lesser of any two such lengths.

    States often list offsets in the plane, and rewards depend on the nearest of them. Pairs whose
    length is constant in the warm-up, or repeats another's, are left out. Beyond `most` minima,
    a random choice is made.
    """

    most: int = 160
    pairs: Any = None  # (2, d): for each feature, the two pairs of which it takes the shorter

    def apply(self, states: Array, step: Array) -> Floats:
        if self.pairs is None:
            raise self._unfitted("pairs")
        lengths = _pair_lengths(states)
        return np.minimum(lengths.take(self.pairs[0], -1), lengths.take(self.pairs[1], -1))

    def fit_vectors(self, warm_up: WarmUp) -> FeatureMap:
        if self.pairs is not None:
            return self
        lengths = _pair_lengths(warm_up.states)
        _, distinct = np.unique(lengths, axis=1, return_index=True)
        kept = np.intersect1d(distinct, np.flatnonzero(np.ptp(lengths, axis=0) > 0))
        minima = kept[np.array(np.triu_indices(len(kept), 1))]  # any two of them, (2, count)
        chosen = np.sort(warm_up.rng.permutation(minima.shape[1])[: self.most])
        # A length itself is the lesser of itself and itself.
        return PairLengths(self.most, np.hstack([[kept, kept], minima[:, chosen]]))


def _pair_lengths(states: Array) -> Floats:
    squares = np.square(states[..., : states.shape[-1] // 2 * 2], dtype=float)
    return np.sqrt(squares[..., ::2] + squares[..., 1::2])


@cache
def _tails(size: int, degree: int) -> NDArray[np.uint64]:
    """At [k - 1, i]: how many products of k numbers have no factor before number i."""
    tails = [math.comb(size - i + k - 1, k) for k in range(1, degree) for i in range(size)]
    return np.array(tails, np.uint64).reshape(degree - 1, size)


@kernel
def _multiply_out(features: Floats, tails: NDArray[np.uint64]) -> None:
    """Complete rows that begin with the numbers themselves, one degree after another.

    Number i multiplies those products of the degree before that have no earlier factor, which are
    the last ones of that degree.
    """
    for row in features:
        filled = np.uint64(tails.shape[1])
        for lengths in tails:
            end = filled
            for i, length in enumerate(lengths):
                number = row[i]
                first = end - length
                for j in range(length):
                    row[filled + j] = number * row[first + j]
                filled += length
