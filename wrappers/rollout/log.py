"""Logged `Transitions`, standing in for an environment and a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Flags, Floats, Integers, as_array, as_finite, as_flags
from marlpe._core.labels import as_labels
from marlpe._core.quantity import Quantity
from marlpe._core.steps import Steps
from marlpe._core.transitions import Transitions
from marlpe.wrappers.rollout.task import ALL, settle_flags


class Log:
    """The whole episodes of a log, with its features as their states.

    Attributes:
        is_recut: the log is one endless trajectory, which was cut into episodes of `restart` steps.
    """

    space, is_tabular = None, False
    stated_limit: int | None = None

    def __init__(self, log: Transitions, quantity: Quantity, restart: int, seed: int) -> None:
        if log.continuing is not None and log.continuing != quantity.continuing:
            raise ValueError(
                f"the log was recorded with continuing={log.continuing}, and holds only that "
                "quantity: leave out horizon and continuing"
            )
        if log.ratios is not None:
            raise ValueError(
                "the log has importance ratios, but its returns can judge only the policy that "
                "made it: pass it to a critic's update, or leave the ratios out"
            )
        steps = _as_steps(log)
        self.quantity, self.seed = quantity, checks.integer("seed", seed, 0, 2**128)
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
        if quantity.horizon is not None:
            steps = steps._replace(ends=steps.ends | (steps.times + 1 == quantity.horizon))
            steps = steps.rows(steps.times < quantity.horizon)
        starts, ends = np.flatnonzero(steps.times == 0), np.flatnonzero(steps.ends)
        if not (len(starts) and len(ends) and starts[0] <= ends[-1]):
            needs = (
                f"at least {restart} steps" if quantity.continuing else "an end, or continuing=True"
            )
            raise ValueError(f"the log's {len(log)} steps hold no whole episode: it needs {needs}")
        self._steps = settle_flags(steps.rows(slice(starts[0], ends[-1] + 1)), quantity)
        self.n_steps, self.n_episodes = len(self._steps.ends), int(self._steps.ends.sum())
        self._row = 0

    def take(self, count: int, episodes: int = ALL) -> Steps:
        steps = self._steps.rows(slice(self._row, self._row + count))
        if len(ends := np.flatnonzero(steps.ends)) >= episodes:
            steps = steps.rows(slice(ends[episodes - 1] + 1))
        self._row += len(steps.ends)
        return steps


def _as_steps(log: Transitions) -> Steps:
    features, rewards, following, terminated, truncated = _arrays(log)
    done = terminated | truncated
    ends = np.asarray(done.reshape(len(done), -1).all(1))
    times = _times(ends) if log.times is None else as_array("times", log.times).astype(np.int64)
    if times.shape != ends.shape:
        raise ValueError(f"the log's times has shape {times.shape}: expected {ends.shape}")

    follows = done[:-1] | np.isclose(following[:-1], features[1:], rtol=1e-4, atol=1e-6).all(-1)
    follows = np.asarray(follows.all(axis=tuple(range(1, done.ndim))))
    follows &= times[1:] == np.where(ends[:-1], 0, times[:-1] + 1)
    if not follows.all():
        raise ValueError(
            f"row {follows.argmin() + 1} of the log does not follow from the row before it. "
            "Returns need whole episodes in order, so it must not be shuffled or interleaved"
        )
    present = np.ones_like(done)
    if done.ndim == 2:  # an absent agent has no features and no reward, and is done
        present[1:], first = ~done[:-1], times == 0
        present[first] = features[first].any(-1) | (rewards[first] != 0) | ~done[first]
    truncated = truncated & ~terminated
    return Steps(features, rewards, following, terminated, truncated, present, times, ends)


def _arrays(log: Transitions) -> tuple[Floats, Floats, Floats, Flags, Flags]:
    rewards, features = as_finite("rewards", log.rewards), as_finite("features", log.features)
    if rewards.ndim != 2 or not rewards.size:
        raise ValueError(f"the log's rewards have shape {rewards.shape}: expected (T, N)")
    if features.shape[:-1] not in (rewards.shape, rewards.shape[:1]):
        raise ValueError(
            f"the log's features have shape {features.shape}, but its rewards {rewards.shape}: "
            "expected (T, d) or (T, N, d)"
        )

    def read(name: str, convert: Callable[[str, Any], Any], shape: tuple[int, ...]) -> Any:
        if (array := convert(name, getattr(log, name))).shape != shape:
            raise ValueError(f"the log's {name} has shape {array.shape}: expected {shape}")
        return array

    terminated = read("terminated", as_flags, features.shape[:-1])
    truncated = read("truncated", as_flags, features.shape[:-1])
    following = read("next_features", as_finite, features.shape)
    return features, rewards, following, terminated, truncated


def _times(ends: Flags) -> Integers:
    rows = np.arange(len(ends))
    return rows - np.maximum.accumulate(np.where(np.append(True, ends[:-1]), rows, 0))
