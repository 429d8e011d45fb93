"""The wrappers that observations pass on their way to a model, and how to repeat what they do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from marlpe._core.quantity import layers
from marlpe.wrappers.environments.dialects.stable_baselines import (
    StableBaselinesVector,
    accepts,
    is_kind,
    vec_layers,
)
from marlpe.wrappers.policies.array_caller import Rows
from marlpe.wrappers.policies.held.search import find_held, package_of

# From a batch of observations and the `Rows` that it began as, to what a wrapper makes of it.
Transform = Callable[[Any, Rows], Any]
MakeTransform = Callable[[int], Transform]  # for a new episode in this many seats

_KNOWN = ("VecNormalize", "VecFrameStack", "VecTransposeImage", "VecExtractDictObs")
_NEUTRAL = ("VecMonitor", "VecCheckNan", "VecVideoRecorder")


@dataclass(frozen=True)
class VecFilter:
    """A `VecEnv` wrapper that may change observations.

    Attributes:
        takes: the space of those that it is given.
        make: gives a new `Transform` that does as it does. `None` for an unknown wrapper.
    """

    kind: str
    takes: spaces.Space[Any]
    make: MakeTransform | None


@dataclass(frozen=True)
class Wrapper:
    """A Gymnasium wrapper that changes observations.

    Attributes:
        has_learnt: it normalises, and not by running statistics that are still the first guess.
    """

    name: str
    normalises: bool
    has_learnt: bool


def vec_env_of(env: Any) -> Any:
    """The `VecEnv` that the user gave as the environment, if it is one."""
    adapters = (layer for layer in layers(env) if isinstance(layer, StableBaselinesVector))
    return next((adapter.venv for adapter in adapters), None)


def filters_of(venv: Any) -> list[VecFilter]:
    """The wrappers that may change observations, innermost first."""
    filters = []
    for layer in vec_layers(venv):
        if _is_neutral(layer):
            continue
        kind = next((name for name in _KNOWN if is_kind(layer, name)), type(layer).__name__)
        takes = (layer if layer.venv is None else layer.venv).observation_space
        filters.append(VecFilter(kind, takes, _maker(kind, layer)))
    return filters


def _is_neutral(layer: Any) -> bool:
    if is_kind(layer, "VecNormalize"):
        return not layer.norm_obs
    if is_kind(layer, "VecTransposeImage"):
        return bool(layer.skip)
    is_wrapper = is_kind(layer, "VecEnvWrapper") and package_of(type(layer)) != "supersuit"
    return not is_wrapper or is_kind(layer, *_NEUTRAL)


def _maker(kind: str, layer: Any) -> MakeTransform | None:
    """It holds no environment, so that it can be pickled. A `VecNormalize` leaves out its own."""
    if kind == "VecNormalize":
        return partial(_normalising, layer)
    if kind == "VecTransposeImage":
        return partial(_transposing, vars(layer).get("image_space_keys"))
    if kind == "VecExtractDictObs":
        return partial(_extracting, layer.key)
    return partial(_stacking, layer.stacked_obs) if kind == "VecFrameStack" else None


def _normalising(normaliser: Any, n_seats: int) -> Transform:
    return lambda seen, rows: normaliser.normalize_obs(seen)


def _transposing(keys: list[str] | None, n_seats: int) -> Transform:
    if keys is None:
        return lambda seen, rows: np.moveaxis(seen, -1, 1)
    return lambda seen, rows: seen | {key: np.moveaxis(seen[key], -1, 1) for key in keys}


def _extracting(key: str, n_seats: int) -> Transform:
    return lambda seen, rows: seen[key]


def _stacking(like: Any, n_seats: int) -> Transform:
    """A stack of frames for each seat, like this `StackedObservations`."""
    if isinstance(like.observation_space, spaces.Dict):
        stacks = like.sub_stacked_observations.items()
        parts = {key: _stacking(stack, n_seats) for key, stack in stacks}
        return lambda seen, rows: {key: parts[key](seen[key], rows) for key in parts}
    axis = 1 if like.channels_first else -1
    frames = np.zeros((n_seats, *like.stacked_obs.shape[1:]), like.stacked_obs.dtype)

    def stacked(observations: Any, rows: Rows) -> Any:
        _, kept = np.split(frames[rows.seats], [observations.shape[axis]], axis)
        stacks = np.concatenate([kept, observations], axis, dtype=frames.dtype, casting="unsafe")
        frames[rows.seats[rows.acts]] = stacks[rows.acts]
        return stacks

    return stacked


def normaliser_among(vec_envs: list[Any]) -> Any:
    """The first of these that normalises observations, or `None`."""
    return next((env for env in vec_envs if is_kind(env, "VecNormalize") and env.norm_obs), None)


def has_statistics(normaliser: Any) -> bool:
    """Whether a `VecNormalize` has left its first guess, a mean of 0 and a variance of 1."""
    if normaliser is None:
        return False
    moments = normaliser.obs_rms
    every = moments.values() if isinstance(moments, dict) else [moments]
    return not all(map(_is_first_guess, every))


def observation_wrappers(env: Any) -> list[Wrapper] | None:
    """Those of an environment or of its first copy. `None` if that is out of sight."""
    found = layers(vec_layers(env)[0] if accepts(env) else env)
    if found and hasattr(found[-1], "num_envs"):
        copies = vars(found[-1]).get("envs")
        if copies is None and len(found) == 1:
            return None
        found += layers(copies[0]) if copies else []
    kinds = (gymnasium.ObservationWrapper, gymnasium.vector.VectorObservationWrapper)
    wrappers = [_described(layer) for layer in found if isinstance(layer, kinds)]
    return wrappers if found else None


def _described(wrapper: Any) -> Wrapper:
    name = type(wrapper).__name__
    held = find_held(vars(wrapper).values(), _is_normaliser)
    statistics = [each for each in held if not accepts(each)]
    normalises = bool(held) or "normalizeobs" in name.lower()
    is_untrained = bool(statistics) and all(map(_is_first_guess, statistics))
    return Wrapper(name, normalises, normalises and not is_untrained)


def _is_normaliser(thing: Any) -> bool:
    is_statistics = type(thing).__name__ == "RunningMeanStd" and hasattr(thing, "var")
    return is_statistics or is_kind(thing, "VecNormalize")


def _is_first_guess(statistics: Any) -> bool:
    return bool(np.all(statistics.mean == 0) and np.all(statistics.var == 1))


def any_normalises(wrappers: Iterable[Wrapper] | None) -> bool:
    """Whether one of these is known to normalise."""
    return any(wrapper.normalises for wrapper in wrappers or ())
