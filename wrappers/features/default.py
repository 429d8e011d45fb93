"""The features that are used when none are given."""

import math
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.wrappers.features.base import FeatureMap, Flattened, WarmUp
from marlpe.wrappers.features.bases import Absolute, Bias, RandomFourier
from marlpe.wrappers.features.clock import Clock, TimeToGo
from marlpe.wrappers.features.discrete import OneHot
from marlpe.wrappers.features.scaling import Pooled, Scaled, Standardised

_MOST_STATES = 1024
_MOST_NUMBERS = 128
_N_COSINES = 64


class Default(NamedTuple):
    """A fitted map, and how to fit a value function with it."""

    features: FeatureMap
    lam: float
    penalised: Floats  # (d,): each feature's usual square, or 0 if a ridge must leave it alone


def default_features(warm_up: WarmUp, is_markov: bool) -> Default:
    """One-hot features for a `Discrete` state; otherwise curved ones of the standardised state."""
    space = warm_up.space
    if space is not None:
        is_whole = space.n <= _MOST_STATES
        state: FeatureMap = OneHot() if is_whole else OneHot(_MOST_STATES, fold=True)
        if (
            is_whole and is_markov and warm_up.horizon is None
        ):  # any value function fits, so nothing needs help
            return Default((state + Bias()).fit(warm_up), 0.0, np.zeros(space.n + 1))
        penalised = np.zeros(min(space.n, _MOST_STATES))
    else:
        size = min(math.prod(warm_up.states.shape[1:]), _MOST_NUMBERS)
        state = Pooled(_MOST_NUMBERS) if size == _MOST_NUMBERS else Flattened()
        size = state.fit(warm_up)(warm_up.states[0]).size
        # Each part is scaled to a length near 1, so that no part slows TD's steps for the others.
        kinks = (Flattened() + Absolute()) >> Scaled(1 / math.sqrt(2 * size or 1))
        state = state >> Standardised() >> (kinks + RandomFourier(_N_COSINES))
        penalised = np.repeat([1 / (2 * size or 1), 1 / _N_COSINES], [2 * size, _N_COSINES])
    features = ((state + Bias()) >> TimeToGo()) + Clock()
    return Default(features.fit(warm_up), 0.8, np.append(penalised, np.zeros(3)))
