"""Logged `Transitions`, standing in for an environment and a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core import checks
from marlpe._core.arrays import Flags, Floats, Integers, as_array, as_finite, as_flags
from marlpe._core.infos import SUCCESS, checked_columns, has_value, never_came
from marlpe._core.labels import as_labels
from marlpe._core.quantity import Quantity
from marlpe._core.steps import Recording, Steps
from marlpe._core.transitions import Transitions
from marlpe.wrappers.features import Clock, FeatureMap, Flattened, TimeToGo
from marlpe.wrappers.rollout.settling import settle_flags

_LEAST_SHARE_AT_LIMIT = 0.05  # of the episodes, for their length to count as a time limit
_ROWS_TO_JUDGE = 1000


class Log(Recording):
    """The whole episodes of a log, with its features as their states.

    Args:
        info: the keys of the log's `info` that the steps carry, besides `is_success`.

    Attributes:
        stated_limit: the time limit that counts, by the quantity or else by the episodes' lengths.
        is_recut: the log is one endless trajectory, which was cut into episodes of `restart` steps.
    """

    space = None
    is_tabular = False

    def __init__(
        self, log: Transitions, quantity: Quantity, restart: int, seed: int, info: tuple[str, ...]
    ) -> None:
        _require_suitable(log, quantity)
        steps = _as_steps(log)
        self.quantity = quantity
        self.seed = checks.integer("seed", seed, 0, 2**128)
        self.view = "own" if steps.states.ndim == 3 else "shared"
        self.agents = as_labels(steps.rewards.shape[1] if log.agents is None else log.agents)
        if len(self.agents) != steps.rewards.shape[1]:
            raise ValueError(
                f"the log has rewards of shape {steps.rewards.shape}, but {len(self.agents)} agents"
            )
        self.is_recut = quantity.continuing and not steps.ends.any()
        if self.is_recut:
            times = np.arange(len(steps.ends)) % restart
            steps = steps._replace(times=times, ends=times + 1 == restart)
        rows = np.arange(len(steps.ends))  # of the log, which `steps` has
        if quantity.horizon is not None:
            steps = steps._replace(ends=steps.ends | (steps.times + 1 == quantity.horizon))
            rows = rows[steps.times < quantity.horizon]
            steps = steps.rows(rows)
        starts = np.flatnonzero(steps.times == 0)
        ends = np.flatnonzero(steps.ends)
        if not (len(starts) and len(ends) and starts[0] <= ends[-1]):
            needs = (
                f"at least {restart} steps" if quantity.continuing else "an end, or continuing=True"
            )
            raise ValueError(f"the log's {len(log)} steps hold no whole episode: it needs {needs}")
        whole = slice(starts[0], ends[-1] + 1)
        infos = _last_infos(log, info, rows[whole], steps.ends[whole])
        whole_episodes = steps.rows(whole)._replace(infos=infos)
        super().__init__(settle_flags(whole_episodes, quantity))
        self.stated_limit = quantity.horizon or _common_limit(whole_episodes)
        self._holds_features = _follows_time(whole_episodes, quantity.gamma, self.stated_limit)

    @property
    def features(self) -> FeatureMap | None:
        """The map to use if the user gives none. Raw states get `None`, and so the default."""
        return Flattened() + Clock() if self._holds_features else None


def _last_infos(
    log: Transitions, asked: tuple[str, ...], rows: Integers, ends: Flags
) -> NDArray[Any] | None:
    """The `infos` of these rows, with only each key's last value in each episode."""
    columns = {} if log.info is None else checked_columns(log.info, len(log))
    for key in asked:
        if key not in columns or not has_value(columns[key][rows]).any():
            raise never_came(key, columns, "the log")
    kept = [key for key in dict.fromkeys((*asked, SUCCESS)) if key in columns]
    if not kept:
        return None
    infos = np.full(len(rows), None)
    episodes = ends.cumsum() - ends
    for key in kept:
        column = columns[key][rows]
        filled = np.flatnonzero(has_value(column))
        lasts = filled[np.diff(episodes[filled], append=len(rows)) > 0]
        for row, value in zip(lasts.tolist(), column[lasts].tolist(), strict=True):
            infos[row] = (infos[row] or {}) | {key: value}
    return infos


def _common_limit(steps: Steps) -> int | None:
    """The greatest length, if many episodes have it. A log may mark a time limit as terminated."""
    lengths = steps.times[steps.ends] + 1
    n_longest = np.count_nonzero(lengths == lengths.max())
    is_common = n_longest >= max(2, _LEAST_SHARE_AT_LIMIT * len(lengths))
    return int(lengths.max()) if is_common else None


def _follows_time(steps: Steps, gamma: float, horizon: int | None) -> bool:
    """Whether some columns come from `Clock` or `TimeToGo`, as in a stream's default features."""
    first = steps.rows(slice(_ROWS_TO_JUDGE))
    rows = first.states[first.present]
    times = first.times.repeat(first.present[0].size)[first.present.ravel()]
    if not times.any():
        return False

    def is_column(values: Floats, among: Floats) -> bool:
        return bool(np.isclose(among, values[:, None]).all(0).any())

    if horizon and gamma < 1:  # at 1 it is the share of time left, which a raw state may hold
        time_to_go = TimeToGo(gamma, horizon)(np.ones((len(times), 1)), times)
        if is_column(time_to_go[:, 0], rows):
            return True
    marks_start = (rows[:, 1:] == (times == 0)[:, None]).all(0)
    before_marks = rows[:, :-1][:, marks_start]
    streams_gammas = before_marks[np.argmax(times == 1)].clip(0, 1)
    return any(is_column(each**times, before_marks) for each in streams_gammas)


def _require_suitable(log: Transitions, quantity: Quantity) -> None:
    if log.continuing is not None and log.continuing != quantity.continuing:
        raise ValueError(
            f"the log was recorded with continuing={log.continuing}, and holds only that "
            "quantity: leave out horizon and continuing"
        )
    if log.times is not None and np.ndim(log.times) == 2:
        raise ValueError(
            "the log is a federation's, whose agents' episodes do not begin together: pass it to a "
            "critic's update, or evaluate the Federation itself"
        )
    if log.ratios is not None:
        raise ValueError(
            "the log has importance ratios, but its returns can judge only the policy that "
            "made it: pass it to a critic's update, or leave the ratios out"
        )


def _as_steps(log: Transitions) -> Steps:
    """The log's checked arrays, with what a log leaves out: ends, times and who is present."""
    rewards = as_finite("rewards", log.rewards)
    features = as_finite("features", log.features)
    if rewards.ndim != 2 or not rewards.size:
        raise ValueError(f"the log's rewards have shape {rewards.shape}: expected (T, N)")
    if features.shape[:-1] not in (rewards.shape, rewards.shape[:1]):
        raise ValueError(
            f"the log's features have shape {features.shape}, but its rewards {rewards.shape}: "
            "expected (T, d) or (T, N, d)"
        )
    terminated = _field(log, "terminated", as_flags, features.shape[:-1])
    truncated = _field(log, "truncated", as_flags, features.shape[:-1]) & ~terminated
    next_features = _field(log, "next_features", as_finite, features.shape)

    done = terminated | truncated
    ends = done.all(1) if done.ndim == 2 else done
    if log.times is None:
        times = _times(ends)
    else:
        times = _field(log, "times", as_array, ends.shape).astype(np.int64)
    present = np.ones_like(done)
    if done.ndim == 2:  # an absent agent has no features and no reward, and is done
        present[1:] = ~done[:-1]
        first = times == 0
        present[first] = features[first].any(-1) | (rewards[first] != 0) | ~done[first]
    steps = Steps(features, rewards, next_features, terminated, truncated, present, times, ends)
    _require_in_order(steps)
    return steps


def _field(
    log: Transitions, name: str, convert: Callable[[str, Any], Any], shape: tuple[int, ...]
) -> Any:
    array = convert(name, getattr(log, name))
    if array.shape != shape:
        raise ValueError(f"the log's {name} has shape {array.shape}: expected {shape}")
    return array


def _times(ends: Flags) -> Integers:
    """How far each row is from the first row of its episode."""
    rows = np.arange(len(ends))
    is_first = np.append(True, ends[:-1])
    return rows - np.maximum.accumulate(np.where(is_first, rows, 0))


def _require_in_order(steps: Steps) -> None:
    """Each row must start in the state, and at the time, to which the row before it led."""
    before = steps.rows(slice(-1))
    is_same_state = np.isclose(before.next_states, steps.states[1:], rtol=1e-4, atol=1e-6).all(-1)
    follows = is_same_state | before.terminated | before.truncated
    if follows.ndim == 2:
        follows = follows.all(1)
    follows &= steps.times[1:] == np.where(before.ends, 0, before.times + 1)
    if not follows.all():
        raise ValueError(
            f"row {follows.argmin() + 1} of the log does not follow from the row before it. "
            "Returns need whole episodes in order, so it must not be shuffled or interleaved"
        )
