"""A policy's experience as an endless stream of features and rewards."""

import math
from collections.abc import Hashable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import numpy as np

from marlpe._core import checks
from marlpe._core.infos import as_column, as_keys
from marlpe._core.quantity import Quantity
from marlpe._core.steps import ALL, Steps, join
from marlpe._core.transitions import Transitions
from marlpe.wrappers.environments.opening import env_maker, opened
from marlpe.wrappers.features.base import FeatureMap, Function, Table, as_map
from marlpe.wrappers.policies.forms import as_policy
from marlpe.wrappers.rollout.featurising import Featuriser, as_transitions, warm_up
from marlpe.wrappers.rollout.task import Task

_MOST_NUMBERS = 2**30  # in the features of one `take`: 8 GiB, and as much for the next features
_PROBE_STEPS = 7  # the warm-up of features that have nothing to fit


class FeatureStream:
    """Runs a policy in an environment, episode after episode, and gives `Transitions`.

    Building a stream runs a short warm-up, to fit the features. The stream then starts afresh.
    It serves training, so unlike `evaluate` it takes the environment as its wrappers make it:
    rewards stay clipped or normalised, and statistics and recorders go on counting.

    Args:
        env: an id, an environment, or a function that makes one.
        policy: any form that `evaluate` takes.
        gamma, horizon, continuing: the quantity, as in `evaluate`. A time limit that counts is
            given as `terminated`.
        features: a map from `marlpe.wrappers.features`, a function, or an (S, d) table. The default
            is chosen from the spaces, and includes the clock.
        view: "shared" for features of the global state, "own" for those of each observation.
        sampling: "trajectory", or for a tabular task "iid" from the stationary distribution.
        info: keys of the environment's `info` to keep for each step, in `Transitions.info`.
        env_kwargs: arguments for an id or a function.

    Attributes:
        agents: the labels of the reward columns.
        n_features: d.
        features: the fitted map, `features(states, step)`.
    """

    agents: tuple[Hashable, ...]
    n_features: int
    features: FeatureMap

    def __init__(
        self,
        env: Any,
        policy: Any = "random",
        *,
        gamma: float = 0.99,
        horizon: int | None = None,
        continuing: bool = False,
        features: Any = None,
        view: str = "shared",
        sampling: str = "trajectory",
        info: Iterable[str] = (),
        env_kwargs: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        iid = checks.choice("sampling", sampling, ("trajectory", "iid")) == "iid"
        self._info_keys = as_keys(info)
        self._text_keys: set[str] = set()
        needs_fitting = features is None or not isinstance(as_map(features), Function | Table)
        with ExitStack() as stack:  # closes a new environment if the warm-up fails
            env = stack.enter_context(opened(env_maker(env, env_kwargs) or env))
            quantity = Quantity.of(env, gamma, horizon, continuing)
            self._task = Task(
                env, as_policy(policy), quantity, view, seed, iid=iid, info=self._info_keys
            )
            steps = warm_up(self._task, ALL if needs_fitting else _PROBE_STEPS)
            self._info(steps)  # to learn which keys hold text
            self._featuriser = Featuriser.fit(features, self._task, steps, is_stream=True)
            self._no_steps = self._featuriser(steps.rows(slice(1))).rows(slice(0))
            self._closers = stack.pop_all()
        self._task.seek(0)
        self.agents = self._task.agents
        self.n_features = self._featuriser.n_features
        self.features = self._featuriser.features

    def take(self, steps: int) -> Transitions:
        """The next steps. The next call goes on where this one stopped."""
        step_shape = self._no_steps.states.shape[1:]  # ([N], d)
        most = _MOST_NUMBERS // max(math.prod(step_shape), len(self.agents))
        steps = checks.integer("steps", steps, 0, most)
        features = np.empty((2, steps, *step_shape))  # of the states and of the next states
        parts = []
        for start in range(0, steps, self._featuriser.chunk_size):
            out = features[:, start : start + self._featuriser.chunk_size]
            parts.append(self._featuriser(self._task.take(out.shape[1]), out))
        if len(parts) == 1:
            return self._transitions(parts[0])
        # The features are in their places already, and would take long to join.
        empty = self._no_steps.states
        featureless = [part._replace(states=empty, next_states=empty) for part in parts]
        joined = join([self._no_steps, *featureless])
        whole = joined._replace(states=features[0], next_states=features[1])
        return self._transitions(whole)

    def _transitions(self, steps: Steps) -> Transitions:
        transitions = as_transitions(steps, self._task)
        return replace(transitions, info=self._info(steps)) if self._info_keys else transitions

    def _info(self, steps: Steps) -> dict[str, Any]:
        """A column for each key. One that has held text stays text in steps that lack it."""
        told = [None] * len(steps.ends) if steps.infos is None else steps.infos
        columns = {}
        for key in self._info_keys:
            values = [each.get(key) if each else None for each in told]
            is_blank_text = key in self._text_keys and not any(values)
            columns[key] = np.full(len(values), "") if is_blank_text else as_column(key, values)
            if columns[key].dtype.kind == "U":
                self._text_keys.add(key)
        return columns

    def close(self) -> None:
        """Close the environment, if the stream made it."""
        self._closers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
