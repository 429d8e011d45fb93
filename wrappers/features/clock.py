"""Maps that use the step in the episode. Without them no critic can follow a time limit."""

from dataclasses import dataclass

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.wrappers.features.base import Array, FeatureMap, VectorMap, WarmUp


@dataclass(frozen=True, eq=False)
class TimeToGo(VectorMap):
    """The vector times the discounted share of the episode that is left, from 1 down to 0.

    That share is (1 - gamma^(horizon - t)) / (1 - gamma^horizon), and always 1 with no horizon.
    """

    gamma: float | None = None
    horizon: int | None = None

    def apply(self, states: Array, step: Array) -> Floats:
        if self.gamma is None:
            raise self._unfitted("gamma and horizon")
        if self.horizon is None:
            return states.astype(float)
        left = np.maximum(self.horizon - step, 0)[..., None]
        if self.gamma == 1:
            return states * (left / self.horizon)
        return states * ((1 - self.gamma**left) / (1 - self.gamma**self.horizon))

    def fit_vectors(self, warm_up: WarmUp) -> FeatureMap:
        gamma = warm_up.gamma if self.gamma is None else self.gamma
        return TimeToGo(gamma, self.horizon or warm_up.horizon)


@dataclass(frozen=True, eq=False)
class Clock(FeatureMap):
    """Two features: gamma^t, and whether t is 0.

    Summed against these, the TD errors of an episode telescope. So whatever the other features and
    lambda, LSTD's mean start value equals the mean return of its episodes.
    """

    gamma: float | None = None
    axes: int = 1  # of one state

    def apply(self, states: Array, step: Array) -> Floats:
        if self.gamma is None:
            raise self._unfitted("gamma")
        features = np.empty((*states.shape[: states.ndim - self.axes], 2))
        features[..., 0] = self.gamma**step
        features[..., 1] = step == 0
        return features

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        return Clock(warm_up.gamma if self.gamma is None else self.gamma, warm_up.axes)
