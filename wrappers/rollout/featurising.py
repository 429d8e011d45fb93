"""From a task's steps to features: the warm-up that fits a map, and the use of that map."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium.spaces import Discrete

from marlpe._core.arrays import Floats, Integers
from marlpe._core.quantity import Quantity
from marlpe._core.steps import ALL, Steps, join
from marlpe._core.transitions import Transitions
from marlpe.wrappers.environments.time_limits import observed_limit
from marlpe.wrappers.features.base import FeatureMap, WarmUp, as_map
from marlpe.wrappers.features.default import Default, default_features, with_identity
from marlpe.wrappers.rollout import seeds
from marlpe.wrappers.rollout.task import require_finite

_WARM_UP_STEPS = 500
_FIRST_EPISODE_STEPS = 2000  # how long a warm-up waits to see an episode end
_WARM_UP_BYTES = 2**27
# Features and next features share one block. glibc reuses blocks below 32 MiB, and for larger ones
# asks the system for fresh pages every time.
_CHUNK_BYTES = 15 * 2**20
_CHUNK_STEPS = 2**14
_PIECE_BYTES = 2**20  # so that a map's many passes over its arrays stay in the processor's cache


class Experience(Protocol):
    """What we need of a `Task`, or of a log that stands in for one."""

    agents: tuple[Hashable, ...]
    quantity: Quantity
    stated_limit: int | None
    is_tabular: bool
    view: str
    seed: int

    @property
    def space(self) -> Discrete | None: ...

    def take(self, count: int, episodes: int = ALL) -> Steps: ...


def warm_up(task: Experience, most_steps: int = ALL, episodes: int = ALL) -> Steps:
    """A task's first steps: enough to size up its states, and if possible a whole episode."""
    parts = [task.take(1, episodes)]
    most = min(most_steps, max(2, _WARM_UP_BYTES // max(parts[0].states.nbytes, 1)))
    goals = [(_WARM_UP_STEPS, episodes)]
    if not task.quantity.continuing:
        goals.append((_FIRST_EPISODE_STEPS, 1))
    for wanted, ends in goals:
        count = min(wanted, most) - sum(len(part.ends) for part in parts)
        left = ends - sum(int(part.ends.sum()) for part in parts)
        if count > 0 and left > 0:
            parts.append(task.take(count, left))
    return join(parts)


@dataclass(frozen=True)
class Featuriser:
    """A fitted feature map, as applied to steps.

    Attributes:
        default: what goes with the default features, if they are in use.
        chunk: how many steps to hold at a time.
    """

    features: FeatureMap
    n_features: int
    state_shape: tuple[int, ...]
    horizon: int | None
    default: Default | None
    chunk: int

    @classmethod
    def fit(cls, features: Any, task: Experience, steps: Steps) -> "Featuriser":
        """Fit the user's features, or the default ones, to the steps of a warm-up."""
        require_finite(steps.states, "number in the state", steps)
        everyone = steps.present.all()  # spares a copy of states that may be huge
        states = steps.states.reshape(steps.present.size, *steps.states.shape[steps.present.ndim :])
        times = steps.times.repeat(steps.present[0].size)
        if not everyone:
            states, times = states[steps.present.ravel()], times[steps.present.ravel()]
        rng = np.random.default_rng(seeds.derive(task.seed, seeds.Stream.FEATURES))
        seen = WarmUp(states, times, task.quantity.gamma, _horizon(task, steps), task.space, rng)
        default = default_features(seen, task.is_tabular) if features is None else None
        if default and task.view == "own":
            default = with_identity(default, seen, len(task.agents))
        fitted = default.features if default else as_map(features).fit(seen)
        n_features = fitted(steps.states[:1]).shape[-1]
        row_bytes = max(
            steps.states[0].nbytes, 8 * n_features * steps.present[0].size, steps.rewards[0].nbytes
        )
        chunk = min(max(_CHUNK_BYTES // row_bytes, 1), _CHUNK_STEPS)
        return cls(fitted, n_features, states.shape[1:], seen.horizon, default, chunk)

    def __call__(self, steps: Steps, out: Floats | None = None) -> Steps:
        """The same steps, with features in place of states. Both kinds go in `out`, if given."""
        is_own, n_steps = steps.present.ndim == 2, len(steps.times)
        if out is None:
            out = np.empty((2, *steps.present.shape, self.n_features))
        features, next_features = out
        # Most next states are the following row's state, and need no work of their own.
        fresh = steps.ends.copy()
        fresh[-1] = True
        if is_own:
            fresh |= (steps.present & (steps.terminated | steps.truncated)).any(1)
        piece = max(_PIECE_BYTES // features[0].nbytes, 1)
        for start in range(0, n_steps, piece):
            stop = min(start + piece, n_steps)
            last = start + fresh[start:stop].nonzero()[0]
            before, after = self._apply(steps, slice(start, stop), last)
            features[start:stop], next_features[start : stop - 1] = before, before[1:]
            next_features[last] = after
            if start and not fresh[start - 1]:
                next_features[start - 1] = before[0]
        if is_own and not steps.present.all():
            features[~steps.present] = 0
            next_features[~steps.present & steps.terminated] = 0
        return steps._replace(states=features, next_states=next_features)

    def _apply(self, steps: Steps, rows: slice, last: Integers) -> tuple[Floats, Floats]:
        """The features of the states in `rows` and of the next states in `last`, in one call."""

        def checked(array: Any, what: str) -> Any:
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                require_finite(array, what, steps.rows(np.r_[rows, last]))
            return array

        states = np.concatenate([steps.states[rows], steps.next_states[last]])
        times = np.concatenate([steps.times[rows], steps.times[last] + 1])
        times = times[:, None] if steps.present.ndim == 2 else times
        both = self.features.apply(checked(states, "number in the state"), times)
        if both.shape[-1] != self.n_features:
            raise ValueError(
                f"the feature map gave {both.shape[-1]} features, but {self.n_features} before"
            )
        count = rows.stop - rows.start
        return checked(both, "feature")[:count], both[count:]


def as_transitions(steps: Steps, task: Experience) -> Transitions:
    """Featurised steps in the form that critics take."""
    return Transitions(
        steps.states,
        steps.rewards,
        steps.next_states,
        steps.terminated,
        steps.truncated & ~steps.terminated,
        agents=task.agents,
        times=steps.times,
        continuing=task.quantity.continuing,
    )


def _horizon(task: Experience, steps: Steps) -> int | None:
    """The time limit. What the warm-up met counts for more than what the environment states."""
    if task.quantity.continuing:
        return None
    longest = int(steps.times.max()) + 1
    met = observed_limit(Counter((steps.times[steps.timed_out()] + 1).tolist()), longest)
    return met or (task.stated_limit if (task.stated_limit or 0) >= longest else None)
