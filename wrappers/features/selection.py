"""The few numbers of a large state that matter most."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.wrappers.features.base import Array, VectorMap

# Of a warm-up. A short run is all warm-up, and its end is held out from the critic.
SHARE_USED = 0.75


@dataclass(frozen=True, eq=False)
class Selected(VectorMap):
    """The numbers at these `places` of the vector."""

    places: Any

    def apply(self, states: Array, step: Array) -> Floats:
        return states.take(self.places, axis=-1).astype(float, copy=False)


def relevance(states: Floats, rewards: Floats) -> Floats:
    """Each number's squared correlation with the reward, (k,), from (T, k) and (T,).

    It is 0 where either stands still.
    """
    n_rows = max(int(SHARE_USED * len(states)), 1)
    return np.square(_directions(rewards[:n_rows, None])[:, 0] @ _directions(states[:n_rows]))


def _directions(columns: Floats) -> Floats:
    """Each column less its mean, at length 1."""
    centred = columns - columns[0]  # first, so that a constant column is exactly zero
    centred -= centred.mean(0)
    lengths = np.linalg.norm(centred, axis=0)
    centred /= np.where(lengths > 0, lengths, 1)
    return centred
