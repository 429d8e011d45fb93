"""Maps of states that list points or offsets in the plane.

A point is two neighbouring numbers of a state, (x, y), and its place is that of the first.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from marlpe._core.arrays import Floats, Integers, as_floats
from marlpe._core.numerics.compiling import kernel
from marlpe.wrappers.features.base import Array, FeatureMap, VectorMap

NO_PLACE = -1

_SHARPNESS = 5.0  # a mean distance, over the scale of its `Closeness`


@dataclass(frozen=True, eq=False)
class Distances(VectorMap):
    """For each group of evenly spaced points, the distance from a centre to the nearest of them.

    Attributes:
        groups: (d, 4). The place of the first point, the spacing of the points, their count, and
            the place of the centre, or -1 for the origin.
        goals: (d, 2). A place and a value, such as those of a one-hot goal. The group's nth point
            counts only where the nth number from that place has that value, and with no point the
            feature is 0. The place -1 sets no such condition.
    """

    groups: Any
    goals: Any

    def apply(self, states: Array, step: Array) -> Floats:
        first, spacing, count, centre = self.groups.T
        last_point = np.maximum(first + spacing * (count - 1), centre).max()
        size = max(last_point + 2, int((self.goals[:, 0] + count).max()))
        if states.shape[-1] < size:
            raise ValueError(f"expected states of at least {size} numbers, got {states.shape[-1]}")
        rows = as_floats("states", states).reshape(-1, states.shape[-1])
        numbers = np.empty((rows.shape[1] + 2, len(rows)))
        numbers[:-2] = rows.T
        numbers[-2:] = 0
        squares = np.full((len(self.groups), len(rows)), np.inf)
        _find_nearest(numbers, self.groups, self.goals, squares)
        features = np.sqrt(squares, out=squares)
        features[np.isinf(features)] = 0
        return features.T.reshape(*states.shape[:-1], len(self.groups))


@dataclass(frozen=True, eq=False)
class Closeness(VectorMap):
    """exp(-distance / scale) of each distance, for rewards that are paid on contact."""

    scale: Any

    @classmethod
    def for_distances(cls, distances: Floats) -> Self:
        """With scales well below the means of these distances, (T, d)."""
        mean = distances.mean(0)
        return cls(np.where(mean > 0, mean / _SHARPNESS, 1.0))

    def apply(self, states: Array, step: Array) -> Floats:
        return np.exp(-states / self.scale)


@dataclass(frozen=True, eq=False)
class LookAhead(VectorMap):
    """Where the state is heading: itself, plus a linear function of its standardised numbers."""

    standardised: FeatureMap
    slopes: Any  # (k, k)

    def apply(self, states: Array, step: Array) -> Floats:
        return states + self.standardised.apply(states, step) @ self.slopes


@kernel
def _find_nearest(numbers: Floats, groups: Integers, goals: Floats, squares: Floats) -> None:
    """Lower the squared distances, (d, T). `numbers` is (k + 2, T), and ends with the origin."""
    origin = len(numbers) - 2
    for i in range(len(groups)):
        first, spacing, count, centre = groups[i, 0], groups[i, 1], groups[i, 2], groups[i, 3]
        centre = origin if centre == NO_PLACE else centre
        place, value = np.int64(goals[i, 0]), goals[i, 1]
        slack = np.inf if place == NO_PLACE else 1e-6 * abs(value)  # for float32 beside float64
        for n in range(count):
            point = first + n * spacing
            goal = origin if place == NO_PLACE else place + n
            for t in range(numbers.shape[1]):
                x = numbers[point, t] - numbers[centre, t]
                y = numbers[point + 1, t] - numbers[centre + 1, t]
                square = x * x + y * y
                is_nearer = (abs(numbers[goal, t] - value) <= slack) & (square < squares[i, t])
                squares[i, t] = square if is_nearer else squares[i, t]
