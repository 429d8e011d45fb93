"""The features that are used when none are given."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.wrappers.features.base import Array, FeatureMap, Flattened, WarmUp
from marlpe.wrappers.features.clock import Clock, TimeToGo
from marlpe.wrappers.features.discrete import OneHot
from marlpe.wrappers.features.expansions import Absolute, Bias, PairLengths, RandomFourier
from marlpe.wrappers.features.scaling import Pooled, Scaled, Standardised

_MOST_STATES = 1024
_MOST_NUMBERS = 128
_N_COSINES = 64
_MOST_IDENTITIES = 32
_N_CLOCK = 3  # the time to go, and the two features of `Clock`


class Default(NamedTuple):
    """A fitted map, and how to fit a value function with it."""

    features: FeatureMap
    lam: float
    penalised: Floats  # (d,): each feature's usual square, or 0 if a ridge must leave it alone


@dataclass(frozen=True, eq=False)
class PerAgent(FeatureMap):
    """In the own view: a fitted map's k features in a block for each agent, (..., N, N k)."""

    features: FeatureMap

    def apply(self, states: Array, step: Array) -> Floats:
        features = self.features.apply(states, step)
        *batch, n_agents, k = features.shape
        blocks = np.zeros((*batch, n_agents * n_agents, k))
        blocks[..., :: n_agents + 1, :] = features  # the diagonal
        return blocks.reshape(*batch, n_agents, n_agents * k)


def default_features(warm_up: WarmUp, is_markov: bool) -> Default:
    """One-hot features for a `Discrete` state, and curved ones of any other, with the clock."""
    space = warm_up.space
    if space is None:
        return _for_numbers(warm_up)
    if space.n > _MOST_STATES:
        return _with_clock([OneHot(_MOST_STATES, fold=True)], warm_up)
    if is_markov and warm_up.horizon is None:
        # Any value function fits, so nothing needs help. The constant speeds up TD's steps.
        return Default((OneHot() + Bias()).fit(warm_up), 0.0, np.zeros(space.n + 1))
    return _with_clock([OneHot()], warm_up)


def with_identity(default: Default, warm_up: WarmUp, n_agents: int) -> Default:
    """For the own view: a clock for each agent, so that like observers can differ in value."""
    if not 1 < n_agents <= _MOST_IDENTITIES:
        return default
    clocks = PerAgent(((Bias() >> TimeToGo()) + Clock()).fit(warm_up))
    penalised = np.append(default.penalised, np.zeros(_N_CLOCK * n_agents))
    return Default(default.features + clocks, default.lam, penalised)


def _for_numbers(warm_up: WarmUp) -> Default:
    """For states that are arrays. Large ones, such as images, are pooled first."""
    is_large = warm_up.states[0].size > _MOST_NUMBERS
    as_vector = (Pooled(_MOST_NUMBERS) if is_large else Flattened()).fit(warm_up)
    warm_up = replace(warm_up, states=as_vector(warm_up.states))
    parts = [
        _of_length_one(Standardised() >> (Flattened() + Absolute()), warm_up),
        Standardised() >> RandomFourier(_N_COSINES),
    ]
    if not is_large:  # neighbouring blocks of an image are no coordinates
        parts.append(_of_length_one(PairLengths() >> Standardised(), warm_up))
    default = _with_clock(parts, warm_up)
    return default._replace(features=as_vector >> default.features)


def _with_clock(parts: list[FeatureMap], warm_up: WarmUp) -> Default:
    """The parts, each of length about 1, and a constant, times the time to go; then the clock."""
    parts = [part.fit(warm_up) for part in parts]
    sizes = [part(warm_up.states[0]).size for part in parts]
    usual_squares = [np.ones(size) / size for size in sizes]
    features = ((reduce(add, parts) + Bias()) >> TimeToGo()) + Clock()
    penalised = np.concatenate([*usual_squares, np.zeros(_N_CLOCK)])
    return Default(features.fit(warm_up), lam=0.8, penalised=penalised)


def _of_length_one(part: FeatureMap, warm_up: WarmUp) -> FeatureMap:
    """Standardised features, scaled so that they do not slow TD's steps for the others."""
    part = part.fit(warm_up)
    return part >> Scaled(1 / math.sqrt(part(warm_up.states[0]).size or 1))
