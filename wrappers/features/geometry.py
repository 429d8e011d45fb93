"""Maps of states that list points or offsets in the plane.

A point is two neighbouring numbers of a state, (x, y), and its place is that of the first.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from marlpe._core.arrays import Floats, Integers, as_floats
from marlpe._core.compiling import kernel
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
        features = _distances(np.ascontiguousarray(rows.T), self.groups, self.goals)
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
def _distances(numbers: Floats, groups: Integers, goals: Floats) -> Floats:
    """(d, T), for the numbers of T states, (k, T)."""
    n_states = numbers.shape[1]
    features = np.empty((len(groups), n_states))
    zeros = np.zeros(n_states)
    for i in range(len(groups)):
        first, spacing, count, centre = groups[i]
        place, value = int(goals[i, 0]), goals[i, 1]
        slack = np.inf if place == NO_PLACE else 1e-6 * abs(value)  # for float32 beside float64
        centre_x = zeros if centre == NO_PLACE else numbers[centre]
        centre_y = zeros if centre == NO_PLACE else numbers[centre + 1]
        least = features[i]
        least[:] = np.inf
        for n in range(count):
            x = numbers[first + n * spacing]
            y = numbers[first + n * spacing + 1]
            goal = zeros if place == NO_PLACE else numbers[place + n]
            for t in range(n_states):
                square = (x[t] - centre_x[t]) ** 2 + (y[t] - centre_y[t]) ** 2
                least[t] = min(least[t], square if abs(goal[t] - value) <= slack else np.inf)
        for t in range(n_states):
            least[t] = math.sqrt(least[t]) if least[t] < np.inf else 0.0
    return features
