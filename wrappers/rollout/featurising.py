"""From a task's steps to features: the warm-up that fits a map, and the use of that map."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.quantity import Quantity
from marlpe._core.steps import ALL, Steps, join
from marlpe._core.transitions import Transitions
from marlpe.wrappers.environments.time_limits import observed_limit
from marlpe.wrappers.features.base import FeatureMap, WarmUp, as_map
from marlpe.wrappers.features.default import Context, Default, default_features, follows_rewards
from marlpe.wrappers.features.motion import find_geometry
from marlpe.wrappers.rollout import seeds
from marlpe.wrappers.rollout.settling import require_finite

_WARM_UP_STEPS = 500
_FIRST_EPISODE_STEPS = 2000  # how long a warm-up waits to see an episode end
# How long it goes on where each episode has numbers of its own, such as the place of a goal.
_MORE_EPISODES = 16
_MORE_STEPS = 8000
_WARM_UP_BYTES = 2**27
# Features and next features share one block. glibc reuses blocks below 32 MiB, and for larger ones
# asks the system for fresh pages every time.
_CHUNK_BYTES = 15 * 2**20
_CHUNK_STEPS = 2**14
_PIECE_BYTES = 2**20  # so that a map's many passes over its arrays stay in the processor's cache


class Experience(Protocol):
    """What we need of a `Task`, or of a log that stands in for one. `Task` describes it."""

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

    def extended(steps: Steps, to_steps: int, to_episodes: int) -> Steps:
        steps_left = min(to_steps, most_steps) - len(steps.ends)
        episodes_left = to_episodes - int(steps.ends.sum())
        if steps_left <= 0 or episodes_left <= 0:
            return steps
        return join([steps, task.take(steps_left, episodes_left)])

    first_step = task.take(1, episodes)
    most_steps = min(most_steps, max(2, _WARM_UP_BYTES // max(first_step.states.nbytes, 1)))
    steps = extended(first_step, _WARM_UP_STEPS, episodes)
    if task.quantity.continuing:
        return steps
    steps = extended(steps, _FIRST_EPISODE_STEPS, 1)
    if steps.ends[-1] and steps.ends.sum() == 1:
        steps = extended(steps, len(steps.ends) + 1, min(2, episodes))
    if _second_start_is_new(steps):
        steps = extended(steps, _MORE_STEPS, min(_MORE_EPISODES, episodes))
    return steps


def _second_start_is_new(steps: Steps) -> bool:
    """Whether some number starts the second episode far from all that it did in the first."""
    ends = np.flatnonzero(steps.ends[:-1])
    if not len(ends) or steps.states.ndim == steps.present.ndim:  # a `Discrete` state has no range
        return False
    first_episode, start = np.split(steps.states[: ends[0] + 2], [-1])
    low = first_episode.min(0).astype(float)
    high = first_episode.max(0).astype(float)
    with np.errstate(invalid="ignore"):  # an infinity is refused later, by name
        return bool(np.any(np.abs(start - (low + high) / 2) > 3 * (high - low)))


@dataclass(frozen=True)
class Featuriser:
    """A fitted feature map, as applied to steps.

    Attributes:
        state_shape: that of one state, or in the own view of one agent's observation.
        horizon: the time limit that the map was fitted to.
        default: what goes with the default features, if they are in use.
        chunk_size: how many steps to hold at a time.
        n_studied: the first episodes, whose rewards had a part in the choice of the features.
        starters: in the own view, (N,), the agents that were there as the first episode began.
    """

    features: FeatureMap
    n_features: int
    state_shape: tuple[int, ...]
    horizon: int | None
    default: Default | None
    chunk_size: int
    n_studied: int
    starters: Flags

    @classmethod
    def fit(cls, features: Any, task: Experience, steps: Steps, is_stream: bool) -> "Featuriser":
        """Fit the user's features, or the default ones, to the steps of a warm-up."""
        require_finite(steps.states, "number in the state", steps)
        starts_differ = _second_start_is_new(steps)
        n_first = len(steps.ends) - 1
        is_one_beyond = np.flatnonzero(steps.ends).tolist() == [n_first - 1]
        if n_first >= _WARM_UP_STEPS and is_one_beyond and not starts_differ:
            steps = steps.rows(slice(n_first))  # the last step was only a look at the next start
        states, times = _present_states(steps)
        rng = np.random.default_rng(seeds.derive(task.seed, seeds.Purpose.FEATURES))
        seen = WarmUp(states, times, task.quantity.gamma, _horizon(task, steps), task.space, rng)
        default = None
        n_studied = 0
        if features is None:
            rewards, n_viewers = _viewers_rewards(task, steps)
            geometry = None if is_stream else find_geometry(steps)
            context = Context(
                rewards, n_viewers, task.is_tabular, starts_differ, is_stream, geometry
            )
            default = default_features(seen, context)
            if follows_rewards(seen, context):
                n_studied = int(np.count_nonzero(steps.times == 0))
        fitted = default.features if default else as_map(features).fit(seen)
        n_features = fitted(steps.states[:1]).shape[-1]
        feature_bytes = 8 * n_features * steps.present[0].size
        step_bytes = max(steps.states[0].nbytes, feature_bytes, steps.rewards[0].nbytes)
        chunk = min(max(_CHUNK_BYTES // step_bytes, 1), _CHUNK_STEPS)
        shape = states.shape[1:]
        starters = steps.present[0].copy()
        return cls(fitted, n_features, shape, seen.horizon, default, chunk, n_studied, starters)

    def __call__(self, steps: Steps, out: Floats | None = None) -> Steps:
        """The same steps, with features in place of states and next states.

        Those are written to `out`, (2, T, [N], d), if it is given.
        """
        if out is None:
            out = np.empty((2, *steps.present.shape, self.n_features))
        features, next_features = out
        has_own_next = _has_own_next_state(steps)
        n_steps = len(steps.times)
        piece = max(_PIECE_BYTES // features[0].nbytes, 1)
        for start in range(0, n_steps, piece):
            stop = min(start + piece, n_steps)
            next_rows = start + has_own_next[start:stop].nonzero()[0]
            of_states, of_next_states = self._apply(steps, slice(start, stop), next_rows)
            features[start:stop] = of_states
            next_features[start : stop - 1] = of_states[1:]
            next_features[next_rows] = of_next_states
            if start and not has_own_next[start - 1]:  # the last piece led to this one's start
                next_features[start - 1] = of_states[0]
        if not steps.present.all():
            features[~steps.present] = 0
            next_features[~steps.present & steps.terminated] = 0
        return steps._replace(states=features, next_states=next_features)

    def of_starts(self, states: NDArray[Any]) -> Floats:
        """The features of the first states of some episodes, (E, [N], d)."""
        times = np.zeros(states.shape[: states.ndim - len(self.state_shape)], int)
        features = self.features.apply(states, times)
        if not self.starters.all():
            features = np.where(self.starters[:, None], features, 0.0)
        if not np.isfinite(features).all():
            raise ValueError("the features of a first state are not finite")
        return features

    def _apply(self, steps: Steps, rows: slice, next_rows: Integers) -> tuple[Floats, Floats]:
        """The features of the states in `rows` and the next states in `next_rows`, in one call."""

        def finite(array: Any, what: str) -> Any:
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                require_finite(array, what, steps.rows(np.r_[rows, next_rows]))
            return array

        states = np.concatenate([steps.states[rows], steps.next_states[next_rows]])
        times = np.concatenate([steps.times[rows], steps.times[next_rows] + 1])
        if times.ndim < steps.present.ndim:
            times = times[:, None]
        both = self.features.apply(finite(states, "number in the state"), times)
        if both.shape[-1] != self.n_features:
            raise ValueError(
                f"the feature map gave {both.shape[-1]} features, but {self.n_features} before"
            )
        n_rows = rows.stop - rows.start
        return finite(both, "feature")[:n_rows], both[n_rows:]


def _present_states(steps: Steps) -> tuple[NDArray[Any], Integers]:
    """The states and their times. In the own view there is a row for each agent that is present."""
    state_shape = steps.states.shape[steps.present.ndim :]
    states = steps.states.reshape(steps.present.size, *state_shape)
    times = steps.own_times().ravel()
    if steps.present.all():  # spares a copy of states that may be huge
        return states, times
    is_present = steps.present.ravel()
    return states[is_present], times[is_present]


def _viewers_rewards(task: Experience, steps: Steps) -> tuple[Floats, int]:
    """A reward for each of `_present_states`, and the number of agents with a view of their own."""
    if task.view == "own":
        return steps.rewards[steps.present], len(task.agents)
    rewards = steps.rewards.mean(1)
    if np.ptp(rewards) < 1e-6 * np.ptp(steps.rewards[:, 0]):  # zero-sum, so the mean says nothing
        rewards = steps.rewards[:, 0]
    return rewards, 1


def _has_own_next_state(steps: Steps) -> Flags:
    """(T,): where the next state is not the following row's state, whose features would serve."""
    has_own = steps.ends.copy()
    has_own[-1] = True
    if steps.present.ndim == 2:  # an agent that leaves is blank in the following row
        has_own |= (steps.present & (steps.terminated | steps.truncated)).any(1)
    return has_own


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
    has_own_clocks = steps.times.ndim == 2
    timed_out = steps.truncated & steps.terminated if has_own_clocks else steps.timed_out()
    truncated_lengths = Counter((steps.times[timed_out] + 1).tolist())
    if observed := observed_limit(truncated_lengths, longest):
        return observed
    is_plausible = task.stated_limit is not None and task.stated_limit >= longest
    return task.stated_limit if is_plausible else None
