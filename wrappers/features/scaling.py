"""Maps that bring states to a useful size."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe.wrappers.features.base import Array, FeatureMap, VectorMap, WarmUp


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

    def fit_vectors(self, warm_up: WarmUp) -> FeatureMap:
        mean = warm_up.states.mean(0, dtype=float)
        spread = warm_up.states.std(0, dtype=float)
        # What stood still in the warm-up may move later, most likely by about its own size.
        scale = np.where(spread > 1e-6 * np.abs(mean), spread, np.maximum(np.abs(mean), 1))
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
            states = _block_means(states, axis, count)
        return states.astype(float).reshape(*states.shape[:first], math.prod(blocks))

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        return Pooled(self.size, warm_up.axes)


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
