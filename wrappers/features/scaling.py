"""Maps that bring states to a useful size."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Flags, Floats
from marlpe.wrappers.features.base import Array, FeatureMap, VectorMap, WarmUp
from marlpe.wrappers.features.expansions import Bias

NO_CLIP = 1e50  # as the `clip` of `Standardised`

_MOST_OFFSET = 8.0  # in standard deviations
_LIKE_SIZES = 8.0  # the factor by which a size may differ from 1
_MOST_ROUNDED_VALUES = 32
_LEAST_OFFSET = 1000.0
_FINER_THAN_FLOAT32 = 4e-9
_ROUNDED_ZERO = 1e-15


@dataclass(frozen=True, eq=False)
class Standardised(VectorMap):
    """(state - mean) / scale, kept within `clip` of 0. By default as seen in the warm-up."""

    mean: Any = None
    scale: Any = None
    clip: float = 10.0

    def apply(self, states: Array, step: Array) -> Floats:
        if self.mean is None or self.scale is None:
            raise self._unfitted("mean and scale")
        features = np.subtract(states, self.mean, dtype=float)
        features /= self.scale
        return features.clip(-self.clip, self.clip, out=features)

    def fit_vectors(self, warm_up: WarmUp) -> Self:
        mean = warm_up.states.mean(0, dtype=float)
        spread = warm_up.states.std(0, dtype=float)
        scale = np.where(has_moved(warm_up.states), spread, _likely_spread(np.abs(mean)))
        return replace(
            self,
            mean=mean if self.mean is None else self.mean,
            scale=scale if self.scale is None else self.scale,
        )


@dataclass(frozen=True, eq=False)
class UnitNorm(VectorMap):
    """The vector scaled to length 1. Zero stays zero."""

    def apply(self, states: Array, step: Array) -> Floats:
        length = np.linalg.norm(states.astype(float), axis=-1, keepdims=True)
        return states / np.where(length > 0, length, 1)


@dataclass(frozen=True, eq=False)
class Scaled(VectorMap):
    """The vector times `factor`."""

    factor: float

    def apply(self, states: Array, step: Array) -> Floats:
        return np.multiply(states, self.factor, dtype=float)


@dataclass(frozen=True, eq=False)
class Pooled(FeatureMap):
    """The means of at most `size` blocks of neighbouring numbers: a coarse grid, for an image."""

    size: int = 128
    axes: int | None = None  # of one state

    def __post_init__(self) -> None:
        checks.integer("size", self.size)

    def apply(self, states: Array, step: Array) -> Floats:
        first = states.ndim - (1 if self.axes is None else self.axes)
        if first < 0 or 0 in states.shape[first:]:
            raise ValueError(f"{self!r} cannot pool states of shape {states.shape}")
        blocks = _blocks(states.shape[first:], self.size)
        for axis, count in enumerate(blocks, start=first):
            if count < states.shape[axis]:
                states = _block_means(states, axis, count)
        return states.astype(float).reshape(*states.shape[:first], math.prod(blocks))

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        return Pooled(self.size, warm_up.axes)


def to_like_sizes(features: Floats) -> FeatureMap | None:
    """A linear map that brings features like these, (T, d), to sizes near 1, if they need it.

    Where it takes away an offset, it adds a constant.
    """
    mean = features.mean(0)
    has_offset = has_moved(features) & (np.abs(mean) > _MOST_OFFSET * features.std(0))
    centre = np.where(has_offset, mean, 0.0)
    sizes = np.abs(features - centre)
    largest = sizes.max(0)
    # What is mostly near 0, such as a far-off bump, may grow later, and must not be magnified.
    is_steady = np.median(sizes, axis=0) > largest / 100
    scale = np.where(is_steady, largest, np.maximum(largest, 1))
    if not has_offset.any() and np.all(np.abs(np.log(scale)) < np.log(_LIKE_SIZES)):
        return None
    scaled = Standardised(centre, scale, NO_CLIP)
    return scaled + Bias() if has_offset.any() else scaled


def has_moved(states: Array) -> Flags:
    """(k,): which numbers of these states, (T, k), vary by more than rounding."""
    spread = states.std(0, dtype=float)
    size = np.abs(states.mean(0, dtype=float))
    moved = spread > 1e-6 * size
    # Rounding in float32 leaves a few values. A float64 with a large offset takes many, but so
    # does a constant that is computed from float32, such as the length of (cos, sin).
    may_be_offset = (size > _LEAST_OFFSET) | (spread < _FINER_THAN_FLOAT32 * size)
    in_doubt = np.flatnonzero(~moved & (spread > 0) & may_be_offset)
    n_changes = np.count_nonzero(np.diff(np.sort(states[:, in_doubt], axis=0), axis=0), axis=0)
    moved[in_doubt] = n_changes > _MOST_ROUNDED_VALUES
    return moved


def _likely_spread(size: Floats) -> Floats:
    """Of a number that has stood still at this size: it may move later, by about as much."""
    likely = np.clip(1.0, size, 3 * size)  # one near 0 may well be so by chance
    return np.where(size > _ROUNDED_ZERO, likely, 1.0)


def _block_means(states: Array, axis: int, count: int) -> Floats:
    """The means of `count` blocks along one axis. The first blocks may be one number longer."""

    def means(part: Array, n_blocks: int, length: int) -> Floats:
        shape = (*part.shape[:axis], n_blocks, length, *part.shape[axis + 1 :])
        return part.reshape(shape).mean(axis + 1, dtype=float)

    length, n_long = divmod(states.shape[axis], count)
    long, short = np.split(states, [n_long * (length + 1)], axis)
    parts = [means(long, n_long, length + 1), means(short, count - n_long, length)]
    return np.concatenate(parts, axis)


@cache
def _blocks(shape: tuple[int, ...], most: int) -> tuple[int, ...]:
    """The number of blocks along each axis."""
    blocks = [min(length, most) for length in shape]
    while math.prod(blocks) > most:
        blocks[np.argmax(blocks)] -= 1
    return tuple(blocks)
