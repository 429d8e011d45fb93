"""What the critics see of an environment: its state, or each agent's observation, as arrays."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlpe._core.arrays import as_array


class Reader(Protocol):
    space: spaces.Discrete | None  # set if what is read are numbers from this space

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        """A new array: (*state) in the shared view, (N, *state) in the own view."""


def make_reader(env: Any, view: str) -> Reader:
    """The reader for a parallel environment that has just been reset."""
    if view == "own":
        return OwnObservations(env)
    try:
        reader = GlobalState(env)
        reader({})
    except (NotImplementedError, TypeError, AttributeError, ValueError):
        return JoinedObservations(env)  # state() always exists, and fails in all these ways
    return reader


def read_next(
    reader: Reader, observations: Mapping[Hashable, Any], previous: NDArray[Any], has_ended: bool
) -> NDArray[Any]:
    """What is seen after a step."""
    try:
        state = reader(observations)
    except Exception as error:
        if has_ended:  # some have taken their world apart by now, and nothing follows anyway
            return previous
        raise ValueError(
            f"the environment's state cannot be read in mid-episode ({type(error).__name__}: "
            f"{error}). With view='own' it needs no state()"
        ) from error
    return previous if has_ended and state.shape != previous.shape else state


def to_array(space: spaces.Space[Any] | None, value: Any) -> NDArray[Any]:
    """A copy of one value. Arrays and single numbers keep their shape; the rest is flattened."""
    if space is None or isinstance(space, spaces.Box | spaces.Discrete):
        return np.array(as_array("a state or observation", value))
    return np.array(spaces.flatten(space, value))


class GlobalState:
    """`env.state()`."""

    def __init__(self, env: Any) -> None:
        self._env, self._space = env, getattr(env, "state_space", None)
        self.space = self._space if isinstance(self._space, spaces.Discrete) else None

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        state = to_array(self._space, self._env.state())
        return state.reshape(()) if self.space else state


class OwnObservations:
    """Each agent's observation, or zeros. Unlike observations are flattened and padded."""

    def __init__(self, env: Any) -> None:
        self._spaces = {agent: env.observation_space(agent) for agent in env.possible_agents}
        first, *_ = everyone = list(self._spaces.values())
        for agent, space in self._spaces.items():
            if not space.is_np_flattenable:
                raise ValueError(
                    f"agent {agent!r} observes {space}, which has no fixed size: give the "
                    "environment a state(), or wrap it so that its observations are arrays"
                )
        is_number = isinstance(first, spaces.Discrete) and all(space == first for space in everyone)
        self.space: Any = first if is_number else None
        self._keeps_shape = is_number or all(
            isinstance(space, spaces.Box) and space.shape == first.shape for space in everyone
        )
        self.sizes = np.array([spaces.flatdim(space) for space in everyone])
        shape = first.shape if self._keeps_shape else (self.sizes.max(),)
        self._blank = np.full(
            shape, first.start if is_number else 0, dtype=np.uint8 if not is_number else np.int64
        )

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        return np.stack([self._row(agent, observations.get(agent)) for agent in self._spaces])

    def _row(self, agent: Hashable, observation: Any) -> NDArray[Any]:
        if observation is None:
            return self._blank
        space = self._spaces[agent]
        row = (
            to_array(space, observation)
            if self._keeps_shape
            else np.asarray(spaces.flatten(space, observation))
        )
        if row.size != (
            math.prod(self._blank.shape) if self._keeps_shape else spaces.flatdim(space)
        ):
            raise ValueError(
                f"agent {agent!r} has an observation of shape {np.shape(observation)}, which does "
                f"not fit its observation space {space}"
            )
        if self._keeps_shape:
            return row.reshape(self._blank.shape)
        return np.concatenate([row, self._blank[len(row) :]])


class JoinedObservations:
    """All agents' observations, for an environment with no state."""

    def __init__(self, env: Any) -> None:
        self._each = OwnObservations(env)
        self._is_alone = len(env.possible_agents) == 1
        self.space = self._each.space if self._is_alone else None

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        rows, each = self._each(observations), self._each
        if self._is_alone:
            return rows[0, ...]
        if each.space:  # as one-hot vectors, since the numbers themselves have no order
            present = np.array([agent in observations for agent in each._spaces])
            return (
                (rows[:, None] == each.space.start + np.arange(each.space.n)) & present[:, None]
            ).ravel()
        if rows.ndim > 2:  # images stay images
            return rows
        return rows[np.arange(rows.shape[1]) < each.sizes[:, None]]
