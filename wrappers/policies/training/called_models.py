"""Models of Stable-Baselines3 that are called by the user's own code, and not by ours."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from marlpe._core.policy import Observed
from marlpe.wrappers.environments.dialects.stable_baselines import vec_layers
from marlpe.wrappers.policies.held.search import find_held
from marlpe.wrappers.policies.training.trained_input import is_model
from marlpe.wrappers.policies.training.training_wrappers import (
    any_normalises,
    normaliser_among,
    observation_wrappers,
    vec_env_of,
)


class CalledModels:
    """The models that a policy holds, as in `lambda seen: model.predict(seen)[0]`.

    One whose `VecNormalize` the environment lacks normalises an observation that it is handed
    unchanged. Whatever that code has worked on, it takes as it is.

    Attributes:
        normalisers: the network and the `VecNormalize` of each such model.
    """

    def __init__(self, parts: Iterable[Any], env: Any) -> None:
        self.normalisers: list[tuple[Any, Any]] = []
        if "stable_baselines3" not in sys.modules or normaliser_among(vec_layers(vec_env_of(env))):
            return
        if any_normalises(observation_wrappers(env)):
            return
        for model in find_held(parts, is_model):
            if normaliser := normaliser_among([model.get_vec_normalize_env()]):
                self.normalisers.append((model.policy, normaliser))

    @contextmanager
    def normalising(self, observed: Observed) -> Iterator[None]:
        """The context of one step's calls."""
        try:
            for network, normaliser in self.normalisers:
                network.predict = partial(_predict, network.predict, normaliser, observed)
            yield
        finally:
            for network, _ in self.normalisers:
                vars(network).pop("predict", None)


def _predict(
    predict: Any, normaliser: Any, observed: Observed, observation: Any, *args: Any, **kwargs: Any
) -> Any:
    if observed.by_copy is None:
        shown = [observed.stack()]
    else:
        shown = [seen for by_agent, _ in observed.by_copy.values() for seen in by_agent.values()]
    raw = {row for seen in shown for row in _rows(seen, normaliser)}
    rows = _rows(observation, normaliser)
    # A batch has rows of zeros for the agents that do not act.
    if raw.intersection(rows) and all(row in raw or not any(row) for row in rows):
        observation = normaliser.normalize_obs(observation)
    return predict(observation, *args, **kwargs)


def _rows(observations: Any, normaliser: Any) -> list[bytes]:
    """Each of these observations, or its first normalised entry, in a form that can be compared."""
    space = normaliser.observation_space
    if isinstance(space, spaces.Dict) != isinstance(observations, Mapping):
        return []
    if isinstance(space, spaces.Dict):
        key = normaliser.norm_obs_keys[0]
        space, observations = space[key], observations.get(key, ())
    numbers = np.asarray(observations, dtype=np.float32)
    size = int(np.prod(space.shape))
    return [] if numbers.size % size else [row.tobytes() for row in numbers.reshape(-1, size)]
