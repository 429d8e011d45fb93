"""Feature maps, the two ways to combine them, and the maps that stand for functions and tables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from marlpe._core.arrays import Floats, Integers, as_array, as_finite, as_floats

Array = NDArray[Any]  # states and steps come in any dtype

MOST_FEATURES = 100_000


@dataclass(frozen=True)
class WarmUp:
    """A stream's first states, and what else a map may learn its settings from."""

    states: Array  # (T, *state)
    times: Array  # (T,)
    gamma: float
    horizon: int | None
    space: Discrete | None  # set if the states are numbers from this space
    rng: np.random.Generator

    @property
    def axes(self) -> int:
        """The number of axes that one state has."""
        return self.states.ndim - 1


class FeatureMap(ABC):
    """A function from states, (..., *state), and the step in the episode to features, (..., d).

    `a + b` puts two maps' features side by side, and `a >> b` feeds those of `a` to `b`. Either may
    be a plain function. Settings that are left out are filled in from a stream's warm-up, and
    `stream.features` is the finished map.
    """

    def __call__(self, states: Any, step: Any = 0) -> Floats:
        return self.apply(as_array("states", states), np.asarray(step))

    def __add__(self, other: Any) -> "FeatureMap":
        return Joined(self, as_map(other))

    def __radd__(self, other: Any) -> "FeatureMap":
        return Joined(as_map(other), self)

    def __rshift__(self, other: Any) -> "FeatureMap":
        return Piped(self, as_map(other))

    def __rrshift__(self, other: Any) -> "FeatureMap":
        return Piped(as_map(other), self)

    __array_ufunc__ = None  # so that `table + map` reaches __radd__

    @abstractmethod
    def apply(self, states: Array, step: Array) -> Floats:
        """The features. `step` broadcasts against the leading axes of `states`."""

    def fit(self, warm_up: WarmUp) -> "FeatureMap":
        """This map, with any settings that were left out filled in."""
        return self

    def _unfitted(self, setting: str) -> ValueError:
        return ValueError(
            f"{type(self).__name__} does not know its {setting} yet: give it, or pass the map to a "
            "FeatureStream and use stream.features"
        )


class VectorMap(FeatureMap):
    """A map of vectors. States of another shape are flattened for it."""

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        if warm_up.axes == 1:
            return self.fit_vectors(warm_up)
        return Piped(Flattened(warm_up.axes), self).fit(warm_up)

    def fit_vectors(self, warm_up: WarmUp) -> FeatureMap:
        return self


@dataclass(frozen=True, eq=False)
class Joined(FeatureMap):
    """`left + right`."""

    left: FeatureMap
    right: FeatureMap

    def apply(self, states: Array, step: Array) -> Floats:
        return np.concatenate([term.apply(states, step) for term in _terms(self)], -1)

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        return Joined(self.left.fit(warm_up), self.right.fit(warm_up))


@dataclass(frozen=True, eq=False)
class Piped(FeatureMap):
    """`first >> second`."""

    first: FeatureMap
    second: FeatureMap

    def apply(self, states: Array, step: Array) -> Floats:
        return self.second.apply(self.first.apply(states, step), step)

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        first = self.first.fit(warm_up)
        passed = replace(warm_up, states=first.apply(warm_up.states, warm_up.times), space=None)
        return Piped(first, self.second.fit(passed))


@dataclass(frozen=True, eq=False)
class Flattened(FeatureMap):
    """The state's own numbers, as one vector. `axes` is the number of axes that a state has."""

    axes: int | None = None

    def apply(self, states: Array, step: Array) -> Floats:
        batch_shape, state_shape = split_shape(states, self.axes)
        return as_floats("states", states).reshape(*batch_shape, math.prod(state_shape))

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        return Flattened(warm_up.axes)


@dataclass(frozen=True, eq=False)
class Function(FeatureMap):
    """Any function from a batch of states, (T, *state), to their features, (T, d)."""

    function: Callable[[Any], Any] | None  # None after loading from a file
    axes: int | None = None  # of one state

    def apply(self, states: Array, step: Array) -> Floats:
        if self.function is None:
            raise ValueError(
                "the features include a function of yours, which files cannot hold: pass the same "
                "features again, as in Report.load(path, features=...)"
            )
        if self.axes is None:
            return as_floats("features", self.function(states))
        batch_shape, state_shape = split_shape(states, self.axes)
        batch = states.reshape(-1, *state_shape).copy()  # the function may write to it
        try:
            features = as_floats("its result", self.function(batch))
        except Exception as error:
            raise ValueError(
                f"the feature function failed on a batch of states of shape {batch.shape}: "
                f"{type(error).__name__}: {error}"
            ) from error
        if features.ndim != 2 or len(features) != len(batch) or not features.shape[1]:
            raise ValueError(
                f"the feature function gave shape {features.shape} for a batch of states of shape "
                f"{batch.shape}: expected ({len(batch)}, d). It must work along the last axes"
            )
        return features.reshape(*batch_shape, features.shape[1])

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        fitted = Function(self.function, warm_up.axes)
        states = warm_up.states[:7]
        together = fitted(states)
        alone = np.stack([fitted(state) for state in states])
        slack = 1e-4 * np.abs(np.nan_to_num(together)).max()
        if alone.shape != together.shape or np.any(np.abs(alone - together) > slack):
            raise ValueError(
                "the feature function gives a state other features alone than in a batch: it must "
                "treat each row by itself, for example with axis=-1, and draw no random numbers"
            )
        return fitted


@dataclass(frozen=True, eq=False)
class Table(FeatureMap):
    """The rows of an (S, d) table, for the states numbered from `start`."""

    table: Any
    start: int = 0

    def __post_init__(self) -> None:
        table = as_finite("table", self.table).copy()
        if table.ndim != 2 or not table.size:
            raise ValueError(f"the table of features has shape {table.shape}: expected (S, d)")
        object.__setattr__(self, "table", table)

    def apply(self, states: Array, step: Array) -> Floats:
        return self.table.take(state_indices(states, len(self.table), self.start), axis=0)

    def fit(self, warm_up: WarmUp) -> FeatureMap:
        require_single_numbers(self, warm_up)
        space = warm_up.space or Discrete(len(self.table), start=self.start)
        if space.n != len(self.table):
            raise ValueError(
                f"the table of features has {len(self.table)} rows, but there are {space.n} states"
            )
        return Table(self.table, int(space.start))


def as_map(features: Any) -> FeatureMap:
    """A map from a map, a function, or an (S, d) table."""
    if isinstance(features, FeatureMap):
        return features
    if isinstance(features, type) and issubclass(features, FeatureMap):
        raise ValueError(f"features is a class: call it, as in {features.__name__}()")
    if callable(features):
        return Function(features)
    if isinstance(features, np.ndarray | list | tuple):
        return Table(features)
    raise ValueError(
        f"features must be a feature map, a function or an (S, d) table, got {features!r:.80}"
    )


def split_shape(states: Array, axes: int | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape of the batch, and that of one state, which has `axes` axes: by default one."""
    first = states.ndim - (1 if axes is None else axes)
    return states.shape[:first], states.shape[first:]


def state_indices(states: Array, n: int, start: int) -> Integers:
    """States that are numbered from `start`, as indices from 0 to n - 1."""
    is_whole = states.dtype.kind != "f" or states == states.round()
    last = start + n - 1
    wrong = states[~(is_whole & (start <= states) & (states <= last))]
    if wrong.size:
        raise ValueError(f"states must be whole numbers from {start} to {last}, got {wrong[0]}")
    return np.asarray(states.astype(np.int64) - start)


def require_single_numbers(features: FeatureMap, warm_up: WarmUp) -> None:
    if warm_up.axes != 0:
        raise ValueError(
            f"{type(features).__name__} needs states that are single whole numbers, but these have "
            f"shape {warm_up.states.shape[1:]}"
        )


def _terms(features: FeatureMap) -> list[FeatureMap]:
    """All the terms of `a + b + c`, so that their features are copied only once."""
    return [*_terms(features.left), features.right] if isinstance(features, Joined) else [features]
