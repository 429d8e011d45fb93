"""What the critics see of an environment: its state, or each agent's observation, as arrays."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlpe._core.arrays import as_array, as_floats
from marlpe.wrappers.environments.shortcuts import is_plain_mpe2


class Reader(ABC):
    """Reads the state of a PettingZoo parallel environment, after a reset or a step.

    Attributes:
        space: set if what is read are single numbers from this space.
        state_error: why `env.state()` was passed over, if that may be a slip.
    """

    space: spaces.Discrete | None = None
    state_error: str | None = None

    @abstractmethod
    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        """A new array: (*state) in the shared view, (N, *state) in the own view."""


def make_reader(env: Any, view: str, for_critic: bool = True) -> Reader:
    """The reader for a parallel environment that has just been reset."""
    if not for_critic:
        return Checksums(env, view)
    if view == "own":
        return OwnObservations(env)
    if is_plain_mpe2(env):
        return AllObservations(env)
    try:
        global_state = GlobalState(env)
        global_state({})
    except (NotImplementedError, TypeError):  # state() always exists, even where there is none
        return _observations_as_state(env)
    except (AttributeError, ValueError) as error:
        reader = _observations_as_state(env)
        # PettingZoo's own state() reads the metadata for its message that there is no state.
        if getattr(error, "name", None) != "metadata":
            reader.state_error = f"{type(error).__name__}: {error}"
        return reader
    return global_state


def _observations_as_state(env: Any) -> Reader:
    """Images of one shape are stacked, and anything else is flattened and joined."""
    all_spaces = list(_observation_spaces(env).values())
    if len(all_spaces) == 1:
        return OnlyObservation(env)
    are_images = _are_like_boxes(all_spaces) and len(all_spaces[0].shape) > 1
    return OwnObservations(env) if are_images else JoinedObservations(env)


def read_next(
    reader: Reader, observations: Mapping[Hashable, Any], previous: NDArray[Any], has_ended: bool
) -> NDArray[Any]:
    """The state after a step. If the episode has ended and it is unfit, `previous` stands in."""
    try:
        state = reader(observations)
    except Exception as error:
        if has_ended:  # some have taken their world apart by now, and nothing follows anyway
            return previous
        raise ValueError(
            f"the environment's state cannot be read in mid-episode ({type(error).__name__}: "
            f"{error}). With view='own' it needs no state()"
        ) from error
    return previous if has_ended and np.shape(state) != np.shape(previous) else state


def to_array(space: spaces.Space[Any] | None, value: Any) -> NDArray[Any]:
    """A copy of one value. Arrays and single numbers keep their shape; the rest is flattened."""
    if type(space) is spaces.Box and type(value) is np.ndarray:
        return value.copy()
    if type(space) is spaces.Discrete and type(value) is int:
        return np.array(value)
    if space is None and isinstance(value, Mapping):
        parts = [to_array(None, value[key]).ravel() for key in sorted(value, key=str)]
        return np.concatenate(parts)
    if space is None or isinstance(space, spaces.Box | spaces.Discrete):
        return np.array(as_array("a state or observation", value))
    return np.array(spaces.flatten(space, value))


def checksum(observation: Any, so_far: int = 0) -> int:
    """Equal for equal observations, and seldom for others. Objects of unknown kinds count as 0."""
    if type(observation) is np.ndarray and not observation.dtype.hasobject:
        return zlib.crc32(observation.tobytes(), so_far)
    if isinstance(observation, int | float | str | np.generic):
        return zlib.crc32(str(observation).encode(errors="replace"), so_far)
    if isinstance(observation, Mapping):
        return checksum(list(observation.values()), so_far)
    if isinstance(observation, list | tuple):
        for part in observation:
            so_far = checksum(part, so_far)
    elif hasattr(observation, "tolist"):  # such as a tensor
        return checksum(observation.tolist(), so_far)
    return so_far


def as_reward(reward: Any) -> float:
    """A plain number, since an environment may pay in an array that it writes to again."""
    if type(reward) is float:  # the usual case, in a fraction of the time
        return reward
    if isinstance(reward, (float, int, np.floating, np.integer)):
        return float(reward)
    array = as_floats("a reward", reward)
    if array.size != 1:
        raise ValueError(
            f"each agent's reward must be one number, got {reward!r:.80}. If a Gymnasium "
            "environment pays a whole team, give it Tuple spaces with a part for each agent, or "
            "pass GymnasiumTeam(env, n_agents, split=lambda reward, *_: reward)"
        )
    return array.item()


class Checksums(Reader):
    """One number for all observations, where no critic reads states: it tells episodes apart."""

    def __init__(self, env: Any, view: str) -> None:
        self._n_viewers = len(env.possible_agents) if view == "own" else None

    def __call__(self, observations: Mapping[Hashable, Any]) -> Any:
        total = 0
        for observation in observations.values():
            total = checksum(observation, total)
        return total if self._n_viewers is None else np.full(self._n_viewers, total)


class AllObservations(Reader):
    """The vectors that all agents observe, end to end, where `env.state()` is known to be that."""

    def __init__(self, env: Any) -> None:
        self._agents = list(env.possible_agents)

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        return np.concatenate([observations[agent] for agent in self._agents])


class GlobalState(Reader):
    """`env.state()`."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._stated_space = getattr(env, "state_space", None)
        if isinstance(self._stated_space, spaces.Discrete):
            self.space = self._stated_space

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        state = to_array(self._stated_space, self._env.state())
        return state if self.space is None else state.reshape(())


class OwnObservations(Reader):
    """Each agent's observation, or zeros. Unlike observations are flattened and padded."""

    def __init__(self, env: Any) -> None:
        self._spaces = _observation_spaces(env)
        all_spaces = list(self._spaces.values())
        first = all_spaces[0]
        self._keeps_shape = _are_like_boxes(all_spaces)
        # A blank row has the smallest dtype, which gives way to that of the real observations.
        if isinstance(first, spaces.Discrete) and all(each == first for each in all_spaces):
            self.space = first
            self._blank = np.array(first.start)
        elif self._keeps_shape:
            self._blank = np.zeros(first.shape, np.uint8)
        else:
            self._blank = np.zeros(max(map(spaces.flatdim, all_spaces)), np.uint8)

    def __call__(self, observations: Mapping[Hashable, Any]) -> NDArray[Any]:
        return np.array([self._row(agent, observations.get(agent)) for agent in self._spaces])

    def _row(self, agent: Hashable, observation: Any) -> NDArray[Any]:
        if observation is None:
            return self._blank
        if self.space:
            return to_array(self.space, observation).reshape(())
        row = _flat(agent, self._spaces[agent], observation)
        if self._keeps_shape:
            return row.reshape(self._blank.shape)
        return np.concatenate([row, self._blank[len(row) :]])


class JoinedObservations(Reader):
    """All agents' observations end to end, with zeros for the absent, where there is no state."""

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
                f"agent {agent!r} observes {space}, which has no fixed size: wrap the environment "
                "so that its observations are arrays, or give it a state() and use the shared view"
            )
    return found


def _are_like_boxes(all_spaces: list[Any]) -> bool:
    shape = all_spaces[0].shape
    return all(isinstance(each, spaces.Box) and each.shape == shape for each in all_spaces)


def _flat(agent: Hashable, space: spaces.Space[Any], observation: Any) -> NDArray[Any]:
    """One agent's observation as a vector, which may be a view. It is zero if it has none."""
    is_array = type(observation) is np.ndarray and type(space) is spaces.Box
    if is_array and observation.shape == space.shape:  # the usual case, in a fraction of the time
        return observation.ravel()
    if observation is None:
        return np.zeros(spaces.flatdim(space), np.uint8)
    if not isinstance(space, spaces.Box):
        return np.asarray(spaces.flatten(space, observation))
    row = to_array(space, observation).ravel()
    if row.size != math.prod(space.shape):
        raise ValueError(
            f"agent {agent!r} has an observation of shape {np.shape(observation)}, which does not "
            f"fit its observation space {space}"
        )
    return row
