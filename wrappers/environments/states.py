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
        state = GlobalState(env)
        state({})
    except (NotImplementedError, TypeError):  # state() always exists, even where there is none
        return _observation_reader(env)
    except (AttributeError, ValueError) as error:
        reader = _observation_reader(env)
        reader.state_error = f"{type(error).__name__}: {error}"
        return reader
    return state


def _observation_reader(env: Any) -> Any:
    everyone = list(_observation_spaces(env).values())
    if len(everyone) == 1:
        return OnlyObservation(env)
    are_images = _are_like_boxes(everyone) and len(everyone[0].shape) > 1
    return OwnObservations(env) if are_images else JoinedObservations(env)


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
    if type(space) is spaces.Box and type(value) is np.ndarray:
        return value.copy()
    if space is None and isinstance(value, Mapping):
        return np.concatenate(
            [to_array(None, value[key]).ravel() for key in sorted(value, key=str)]
        )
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
        return state if self.space is None else state.reshape(())


class OwnObservations:
    """Each agent's observation, or zeros. Unlike observations are flattened and padded."""

    def __init__(self, env: Any) -> None:
        self._spaces = _observation_spaces(env)
        first, *_ = everyone = list(self._spaces.values())
        is_number = isinstance(first, spaces.Discrete) and all(each == first for each in everyone)
        self.space = first if is_number else None
        self._keeps_shape = is_number or _are_like_boxes(everyone)
        shape = first.shape if self._keeps_shape else max(map(spaces.flatdim, everyone))
        # The smallest dtype gives way to that of the real observations.
        self._blank = np.array(first.start) if is_number else np.zeros(shape, np.uint8)

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        return np.stack([self._row(agent, observations.get(agent)) for agent in self._spaces])

    def _row(self, agent: Hashable, observation: Any) -> NDArray[Any]:
        if observation is None:
            return self._blank
        if self.space:
            return to_array(self.space, observation).reshape(())
        row = _flat(agent, self._spaces[agent], observation)
        if self._keeps_shape:
            return row.reshape(self._blank.shape)
        return np.concatenate([row, self._blank[len(row) :]])


class JoinedObservations:
    """All agents' observations end to end, with zeros for the absent, where there is no state."""

    space: Any = None

    def __init__(self, env: Any) -> None:
        self._spaces = _observation_spaces(env)

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        rows = [
            _flat(agent, space, observations.get(agent)) for agent, space in self._spaces.items()
        ]
        return np.concatenate(rows)


class OnlyObservation(OwnObservations):
    """The observation of the only agent, where there is no state."""

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        return super().__call__(observations)[0, ...]


def _observation_spaces(env: Any) -> dict[Hashable, Any]:
    found = {agent: env.observation_space(agent) for agent in env.possible_agents}
    for agent, space in found.items():
        if not space.is_np_flattenable:
            raise ValueError(
                f"agent {agent!r} observes {space}, which has no fixed size: give the environment "
                "a state(), or wrap it so that its observations are arrays"
            )
    return found


def _are_like_boxes(everyone: list[Any]) -> bool:
    return all(
        isinstance(each, spaces.Box) and each.shape == everyone[0].shape for each in everyone
    )


def _flat(agent: Hashable, space: spaces.Space[Any], observation: Any) -> NDArray[Any]:
    if observation is None:
        return np.zeros(spaces.flatdim(space), np.uint8)
    if not isinstance(space, spaces.Box):
        return np.asarray(spaces.flatten(space, observation))
    if (row := to_array(space, observation).ravel()).size != math.prod(space.shape):
        raise ValueError(
            f"agent {agent!r} has an observation of shape {np.shape(observation)}, which does not "
            f"fit its observation space {space}"
        )
    return row
