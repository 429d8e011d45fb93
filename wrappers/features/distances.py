"""Features for cooperative navigation (mpe2's simple_spread)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats
from marlpe.wrappers.features.base import FeatureMap, Flattened, VectorMap
from marlpe.wrappers.features.bases import Bias
from marlpe.wrappers.features.clock import Clock, TimeToGo

_LOOK_AHEAD = 0.4  # seconds: how far an agent coasts before damping stops it
_CROWDING_RANGES = (0.3, 0.6)  # agents collide within the first


@dataclass(frozen=True, eq=False)
class NavigationDistances(VectorMap):
    """Sums of the distances that decide simple_spread's rewards, from its state of 6 N^2 numbers.

    For the agents where they are, and where they would coast to: from each landmark to its nearest
    agent, from each agent to its nearest landmark, from agent i to landmark i, between all agents
    and landmarks, and two measures of crowding. Last comes the landmarks' own spread.
    """

    def apply(self, states: NDArray[Any], step: NDArray[Any]) -> Floats:
        n = math.isqrt(states.shape[-1] // 6)
        if n == 0 or states.shape[-1] != 6 * n * n:
            raise ValueError(
                "NavigationDistances needs the shared state of simple_spread, with 6 N^2 numbers, "
                f"got {states.shape[-1]}"
            )
        pairs = states.astype(float).reshape(*states.shape[:-1], n, 3 * n, 2)
        points = pairs[..., 0] + 1j * pairs[..., 1]
        velocities, positions = points[..., 0], points[..., 1]
        landmarks = points[..., 0, 2 : 2 + n] + positions[..., :1]
        others = ~np.eye(n, dtype=bool)
        sums = []
        for agents in (positions, positions + _LOOK_AHEAD * velocities):
            reach, apart = _distances(agents, landmarks), _distances(agents, agents)[..., others]
            sums += [reach.min(-2), reach.min(-1), reach.diagonal(0, -2, -1), reach.mean(-1)]
            sums += [np.exp(-((apart / width) ** 2)) for width in _CROWDING_RANGES]
        sums.append(_distances(landmarks, landmarks).mean(-1))
        return np.stack([terms.sum(-1) for terms in sums], -1)


def navigation() -> FeatureMap:
    """Features that are ready for simple_spread: its distances, with the clock.

    They enter times the time to go and times its square, since a good policy soon makes up for
    a bad position and a poor one does not.
    """
    once = (NavigationDistances() + Bias()) >> TimeToGo()
    return (once >> (Flattened() + TimeToGo())) + Clock()


def _distances(points: NDArray[Any], others: NDArray[Any]) -> Floats:
    return np.abs(points[..., :, None] - others[..., None, :])
