"""Features for cooperative navigation (mpe2's simple_spread)."""

import math
from dataclasses import dataclass

import numpy as np

from marlpe._core.arrays import Floats, as_floats
from marlpe._core.numerics.compiling import kernel, rule
from marlpe.wrappers.features.base import Array, FeatureMap, Flattened, VectorMap
from marlpe.wrappers.features.clock import Clock, TimeToGo
from marlpe.wrappers.features.expansions import Bias

_LOOK_AHEAD = 0.4  # seconds: how far an agent coasts before damping stops it
_CROWDING_RANGES = (0.3, 0.6)  # agents collide within the first


@dataclass(frozen=True, eq=False)
class NavigationDistances(VectorMap):
    """Sums of the distances that decide simple_spread's rewards, from its state of 6 N^2 numbers.

    For the agents where they are, and where they would coast to: from each landmark to its nearest
    agent, from each agent to its nearest landmark, from agent i to landmark i, between all agents
    and landmarks, and two measures of crowding. Last comes the landmarks' own spread.
    """

    def apply(self, states: Array, step: Array) -> Floats:
        n = math.isqrt(states.shape[-1] // 6)
        if n == 0 or states.shape[-1] != 6 * n * n:
            raise ValueError(
                "NavigationDistances needs the shared state of simple_spread, with 6 N^2 numbers, "
                f"got {states.shape[-1]}"
            )
        sums = _sums(as_floats("states", states).reshape(-1, n, 3 * n, 2))
        return sums.reshape(*states.shape[:-1], sums.shape[1])


def navigation() -> FeatureMap:
    """Features that are ready for simple_spread: its distances, with the clock.

    They enter times the time to go and times its square, since a good policy soon makes up for
    a bad position and a poor one does not.
    """
    once = (NavigationDistances() + Bias()) >> TimeToGo()
    return (once >> (Flattened() + TimeToGo())) + Clock()


@rule
def _distance(points: Floats, i: int, others: Floats, j: int) -> float:
    return math.sqrt((points[i, 0] - others[j, 0]) ** 2 + (points[i, 1] - others[j, 1]) ** 2)


@rule
def _add_six_sums(sums: Floats, agents: Floats, landmarks: Floats, nearest_agent: Floats) -> None:
    """For positions (N, 2), in the order of the class's docstring. `nearest_agent` is scratch."""
    n = len(agents)
    for j in range(n):
        nearest_agent[j] = np.inf
    for i in range(n):
        nearest_landmark = np.inf
        for j in range(n):
            distance = _distance(agents, i, landmarks, j)
            nearest_agent[j] = np.minimum(nearest_agent[j], distance)
            nearest_landmark = np.minimum(nearest_landmark, distance)
            sums[3] += distance / n
        sums[1] += nearest_landmark
        sums[2] += _distance(agents, i, landmarks, i)
        for j in range(i):
            distance = _distance(agents, i, agents, j)
            for k, width in enumerate(_CROWDING_RANGES):
                sums[4 + k] += 2 * math.exp(-((distance / width) ** 2))
    for j in range(n):
        sums[0] += nearest_agent[j]


@kernel
def _sums(states: Floats) -> Floats:
    """For T states, (T, N, 3 N, 2): each agent's velocity, its position, and offsets from that."""
    n = states.shape[1]
    sums = np.zeros((len(states), 13))
    agents = np.empty((n, 2))
    landmarks = np.empty((n, 2))
    scratch = np.empty(n)
    for t in range(len(states)):
        for first, seconds in (0, 0.0), (6, _LOOK_AHEAD):
            for i in range(n):
                for axis in range(2):
                    agents[i, axis] = states[t, i, 1, axis] + seconds * states[t, i, 0, axis]
                    landmarks[i, axis] = states[t, 0, 1, axis] + states[t, 0, 2 + i, axis]
            _add_six_sums(sums[t, first:], agents, landmarks, scratch)
        for i in range(n):
            for j in range(i):
                sums[t, 12] += 2 * _distance(landmarks, i, landmarks, j) / n
    return sums
