"""The features that are used when none are given."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats
from marlpe.wrappers.features.base import FeatureMap, Flattened, WarmUp
from marlpe.wrappers.features.clock import Clock, TimeToGo
from marlpe.wrappers.features.discrete import OneHot
from marlpe.wrappers.features.expansions import Absolute, Bias, PairLengths, RandomFourier
from marlpe.wrappers.features.scaling import Pooled, Scaled, Standardised

_MOST_STATES = 1024
_MOST_NUMBERS = 128
_N_COSINES = 64
_MOST_IDENTITIES = 32


class Default(NamedTuple):
    """A fitted map, and how to fit a value function with it."""

    features: FeatureMap
    lam: float
    penalised: Floats  # (d,): each feature's usual square, or 0 if a ridge must leave it alone


@dataclass(frozen=True, eq=False)
class PerAgent(FeatureMap):
    """In the own view: a fitted map's k features in a block for each agent, (..., N, N k)."""

    features: FeatureMap

    def apply(self, states: NDArray[Any], step: NDArray[Any]) -> Floats:
        features = self.features.apply(states, step)
        *lead, n_agents, k = features.shape
        blocks = np.zeros((*lead, n_agents * n_agents, k))
        blocks[..., :: n_agents + 1, :] = features
        return blocks.reshape(*lead, n_agents, n_agents * k)


def default_features(warm_up: WarmUp, is_markov: bool) -> Default:
    """One-hot features for a `Discrete` state, and curved ones of any other, with the clock."""
    space = warm_up.space
    parts: list[FeatureMap]
    if space is None:
        is_huge = warm_up.states[0].size > _MOST_NUMBERS
        first = (Pooled(_MOST_NUMBERS) if is_huge else Flattened()).fit(warm_up)
        warm_up = replace(warm_up, states=first(warm_up.states))
        parts = [
            _of_length_one(Standardised() >> (Flattened() + Absolute()), warm_up),
            Standardised() >> RandomFourier(_N_COSINES),
        ]
        if not is_huge:  # neighbouring blocks of an image are no coordinates
            parts.append(_of_length_one(PairLengths() >> Standardised(), warm_up))
    elif space.n <= _MOST_STATES and is_markov and warm_up.horizon is None:
        # Any value function fits, so nothing needs help. The constant speeds up TD's steps.
        return Default((OneHot() + Bias()).fit(warm_up), 0.0, np.zeros(space.n + 1))
    else:
        parts = [OneHot() if space.n <= _MOST_STATES else OneHot(_MOST_STATES, fold=True)]

    parts = [part.fit(warm_up) for part in parts]
    sizes = [part(warm_up.states[0]).size for part in parts]
    penalised = np.concatenate([np.ones(size) / size for size in sizes] + [np.zeros(3)])
    features = (((reduce(add, parts) + Bias()) >> TimeToGo()) + Clock()).fit(warm_up)
    return Default(first >> features if space is None else features, 0.8, penalised)


def with_identity(default: Default, warm_up: WarmUp, n_agents: int) -> Default:
    """For the own view: a clock for each agent, so that like observers can differ in value."""
    if not 1 < n_agents <= _MOST_IDENTITIES:
        return default
    clocks = PerAgent(((Bias() >> TimeToGo()) + Clock()).fit(warm_up))
    penalised = np.append(default.penalised, np.zeros(3 * n_agents))
    return Default(default.features + clocks, default.lam, penalised)


def _of_length_one(part: FeatureMap, warm_up: WarmUp) -> FeatureMap:
    """Standardised features, scaled so that they do not slow TD's steps for the others."""
    part = part.fit(warm_up)
    return part >> Scaled(1 / math.sqrt(part(warm_up.states[0]).size or 1))
