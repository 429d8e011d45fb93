"""A model of Stable-Baselines3 gets its observations as the wrappers of its training gave them."""

import sys
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlpe.wrappers.environments.dialects.stable_baselines import is_kind, vec_layers
from marlpe.wrappers.policies.training.training_wrappers import (
    MakeTransform,
    VecFilter,
    any_normalises,
    filters_of,
    has_statistics,
    normaliser_among,
    observation_wrappers,
    vec_env_of,
)

_CLIP = 10  # the default bound of normalised observations, in standard deviations
_AS_THEY_ARE = "If it takes the environment's observations as they are, pass model.policy"


def is_model(thing: Any) -> bool:
    """Whether it is an algorithm of Stable-Baselines3 or sb3-contrib, such as a `PPO`."""
    module = sys.modules.get("stable_baselines3.common.base_class")
    return module is not None and isinstance(thing, module.BaseAlgorithm)


class TrainedInput:
    """What a model's observations went through when it was trained, as far as it tells."""

    def __init__(self, model: Any) -> None:
        self._name = type(model).__name__
        self._filters = filters_of(model.get_env())
        self._normaliser = normaliser_among(vec_layers(model.get_env()))
        self._inner_wrappers = observation_wrappers(model.get_env())
        self._has_lost_normaliser = _has_lost_normaliser(model)

    def transforms(self, env: Any, space: spaces.Space[Any]) -> list[MakeTransform]:
        """What is still to be done to one agent's observations, which are in this space."""
        venv = vec_env_of(env)
        wrappers = observation_wrappers(env if venv is None else venv)
        is_normalised = self._is_normalised(vec_layers(venv), wrappers or [])
        self._require_inner_normaliser(wrappers, is_normalised)
        done = [each.kind for each in filters_of(venv)]
        filters = self._filters[len(done) :]
        if done != [each.kind for each in self._filters[: len(done)]]:
            filters = []  # the user has wrapped it in another way, and `predict` checks the shapes
        if is_normalised:
            filters = [each for each in filters if each.kind != "VecNormalize"]
        # The environment may stack or transpose by wrappers of its own.
        while filters and _shapes(filters[0].takes) != _shapes(space):
            filters = filters[1:]
        if self._normaliser is not None and not is_normalised:
            self._require_normalisable(filters, wrappers or [])
        return [self._maker(each) for each in filters]

    def _is_normalised(self, layers: list[Any], wrappers: list[Any]) -> bool:
        """Whether the environment normalises. If the model needs that, it must, or let us."""
        normaliser = normaliser_among(layers)
        needs_statistics = self._has_lost_normaliser or has_statistics(self._normaliser)
        if normaliser is not None and needs_statistics and not has_statistics(normaliser):
            raise self._refusal(
                "VecNormalize, but the environment's own has no statistics yet: use "
                "VecNormalize.load, or sync_envs_normalization(model.get_env(), env)"
            )
        if normaliser is not None or any_normalises(self._added(wrappers)):
            return True
        # One that normalises only rewards leaves the same signs in the model's file.
        if self._has_lost_normaliser and not any(is_kind(each, "VecNormalize") for each in layers):
            raise self._refusal(
                "VecNormalize, whose statistics are not in the model's file: pass "
                "VecNormalize.load(path, venv) as the environment, or as env to the model's load. "
                "The file does not tell whether that had norm_obs=False"
            )
        return False

    def _require_inner_normaliser(self, wrappers: list[Any] | None, is_normalised: bool) -> None:
        """Only its own object has the statistics of a Gymnasium wrapper that normalises."""
        learnt = [each for each in self._inner_wrappers or [] if each.has_learnt]
        if wrappers is None or is_normalised or not learnt:
            return
        if not any(wrapper.has_learnt for wrapper in wrappers):
            raise self._refusal(
                f"{learnt[0].name}, whose statistics the environment lacks: pass model.get_env() "
                "as the environment"
            )

    def _require_normalisable(self, filters: list[VecFilter], wrappers: list[Any]) -> None:
        added = [wrapper.name for wrapper in self._added(wrappers)]
        is_doubtful = added and self._inner_wrappers is not None
        if is_doubtful or not any(each.kind == "VecNormalize" for each in filters):
            cause = f"has passed {added[0]}" if added else "is not of the kind that it took"
            raise self._refusal(
                f"VecNormalize, but what the environment shows {cause}: pass a VecEnv that is "
                "wrapped as the model's was"
            )

    def _added(self, wrappers: list[Any]) -> list[Any]:
        known = {wrapper.name for wrapper in self._inner_wrappers or []}
        return [wrapper for wrapper in wrappers if wrapper.name not in known]

    def _maker(self, wrapper: VecFilter) -> MakeTransform:
        if wrapper.make is None:
            raise self._refusal(
                f"{wrapper.kind}, which may change observations or actions: pass a VecEnv that is "
                "wrapped as the model's was"
            )
        return wrapper.make

    def _refusal(self, problem: str) -> ValueError:
        return ValueError(f"this {self._name} was trained behind a {problem}. {_AS_THEY_ARE}")


def _has_lost_normaliser(model: Any) -> bool:
    """Whether a loaded model shows signs of a `VecNormalize` that was not loaded with it.

    Its file keeps an observation from before the `VecNormalize` and one from after. Off-policy
    algorithms keep both even without one, so there they must differ in kind.
    """
    original, normalised = (vars(model).get(name) for name in ("_last_original_obs", "_last_obs"))
    if model.get_vec_normalize_env() is not None or original is None:
        return False
    return _seems_normalised(
        model.observation_space, original, normalised, hasattr(model, "replay_buffer")
    )


def _seems_normalised(space: Any, original: Any, last: Any, is_off_policy: bool) -> bool:
    """Of the model's two observations. Loading it with an environment drops the `last`."""
    if last is None:
        return not is_off_policy and isinstance(space, spaces.Box | spaces.Dict)
    if isinstance(original, dict) != isinstance(last, dict):  # as behind a VecExtractDictObs
        return not is_off_policy
    if isinstance(space, spaces.Dict):
        parts = [(part, original[key], last[key]) for key, part in space.items() if key in original]
        return any(_seems_normalised(*part, is_off_policy) for part in parts)
    if not isinstance(space, spaces.Box) or _looks_raw(last, original):
        return False
    if not is_off_policy:
        return True
    has_left_bounds = space.contains(original[0]) and not space.contains(last[0])
    return bool(original.dtype != last.dtype or has_left_bounds)


def _looks_raw(observations: NDArray[Any], original: NDArray[Any]) -> bool:
    """Whether they cannot have been normalised, as under `VecNormalize(norm_obs=False)`."""
    if observations.dtype != np.float32 or np.abs(observations).max() > _CLIP:
        return True
    in_both = np.intersect1d(observations, original)
    return not np.isin(in_both, (0, -_CLIP, _CLIP)).all()


def _shapes(space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: part.shape for key, part in space.items()}
    return space.shape
