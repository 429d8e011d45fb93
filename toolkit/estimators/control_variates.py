"""The luck in each episode's return, as a critic sees it. Its mean is 0, so it may be taken off."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats, Integers
from marlpe._core.steps import Steps
from marlpe.estimators.base import Estimator
from marlpe.estimators.cross_fitting import HeldSteps, Weights, action_luck, cross_fit
from marlpe.estimators.episodes import sums_by_episode

_N_FOLDS = 5  # episode e is in fold e % 5
_FEWEST_EPISODES = 50
_REFIT_GROWTH = 1.5  # in the episodes, for the critics to be worth fitting again
_MOST_FEATURES = 2560
_MOST_STEPS = 2**18  # that are held, and fitted to
_MOST_NUMBERS = 2**25  # in their features: 128 MiB
_MOST_PRODUCTS = 2**31  # of those features with a deviation and a return, which bounds the time
_LARGEST_FEATURE = 1e15  # so that float32 holds their products
_ROUNDING = 1e-5  # of float32, relative to the largest reward

_LEAST_START_SHARE = 0.08  # of the variance, for further starts to be worth their resets
_RESET_STEPS = 0.4  # what a reset is taken to cost. A measured cost would differ from run to run.
_MOST_FURTHER = 63

# From the features of a start for each of n episodes, and the number of the first, to (n, k).
ValuesOf = Callable[[Floats, int], Floats]


class Starts(Protocol):
    """Further first states for each episode, which need no steps."""

    def can_give(self, n_episodes: int, n_each: int, gain: float) -> bool:
        """Whether so many for each episode are safe, and worth a variance `gain` times less."""

    def mean_values(
        self, episodes: range, played: Floats, n_each: int, values_of: ValuesOf
    ) -> Floats | None:
        """For each episode, the mean over its `played` start's values and those of `n_each` more.

        It is `None` if further starts turn out not to be like those that were played.
        """


class ControlVariates(Estimator):
    """The luck of the start and of the actions, in k returns. `cross_fitting` has the equation.

    It holds the first steps, and fits critics to those. For the mean value of a start, each episode
    has further starts of its own, so the error of that mean is part of the episodes' spread.

    Args:
        reward_weights: (N, k), of each agent's reward in each return.
        gammas: (k,).
    """

    def __init__(self, reward_weights: Floats, gammas: Floats) -> None:
        self._reward_weights = reward_weights
        self._gammas = gammas
        self._held: list[HeldSteps] | None = []  # `None` once the critics are final
        self._weights: list[Weights] = []  # by fold, or none if there is too little to fit
        self._next_fit: float = _FEWEST_EPISODES  # the episodes that it waits for
        self._reward_size = 1.0  # the unit of the critics, so that float32 holds them
        self._n_each: int | None = None  # further starts for each episode, once that is decided
        self._start_luck = np.zeros((0, len(gammas)))
        self._forget_episodes()

    def add(self, steps: Steps) -> None:
        if self._held is None:
            if self._weights:
                self._apply(self._as_rows(steps))
            return
        rows = self._as_rows(steps)
        n_features = rows.features.shape[1]
        if n_features > _MOST_FEATURES:
            self._held = None
            return
        self._held.append(rows)
        n_products = n_features * max(rows.deviations.shape[1], 1) * len(self._gammas)
        most = min(_MOST_STEPS, _MOST_NUMBERS / n_features, _MOST_PRODUCTS / n_products)
        if sum(len(each.ends) for each in self._held) > most:
            self._settle()

    def luck(self, returns: Floats, starts: Starts) -> Floats | None:
        """That in these returns of all episodes so far, (E, k), or `None` without critics.

        From now on the critics stay as they are.
        """
        self._settle()
        if not self._weights:
            return None
        if self._n_each is None:
            self._n_each = self._further_starts_wanted(returns, starts)
        return self._with_action_luck(self._luck_of_starts(starts))

    def likely_luck(self, returns: Floats, starts: Starts) -> Floats | None:
        """What leaves about the same variance as `luck` would. It takes no further starts."""
        self._value_held()
        if not self._weights:
            return None
        removed = 1 - 1 / math.sqrt(1 + self._further_starts_wanted(returns, starts))
        return self._with_action_luck(removed * self._centred_start_values())

    def _with_action_luck(self, of_start: Floats | float) -> Floats:
        return self._reward_size * (of_start + np.concatenate(self._action_luck))

    def _as_rows(self, steps: Steps) -> HeldSteps:
        deviations = steps.deviations
        return HeldSteps(
            _with_constant(steps.states),
            np.zeros((len(steps.ends), 0), np.float32) if deviations is None else deviations,
            steps.rewards @ self._reward_weights,
            steps.times,
            steps.ends,
            steps.cut_short(),
        )

    def _settle(self) -> None:
        self._value_held()
        self._held = None

    def _value_held(self) -> None:
        """Value all held steps anew, with new critics if there is enough for those."""
        if not self._held:
            return
        rows = HeldSteps._make(map(np.concatenate, zip(*self._held, strict=True)))
        self._held = [rows]
        n_episodes = np.count_nonzero(rows.ends)
        if n_episodes >= self._next_fit:
            self._fit(rows.select(slice(np.flatnonzero(rows.ends)[-1] + 1)))
            self._next_fit = _REFIT_GROWTH * n_episodes
        if self._weights:
            self._forget_episodes()
            self._apply(rows)

    def _fit(self, episodes: HeldSteps) -> None:
        self._reward_size = float(np.abs(episodes.rewards).max()) or 1.0
        scaled = episodes._replace(rewards=episodes.rewards / self._reward_size)
        folds = _folds_of(scaled, first_episode=0)
        by_fold = [scaled.select(folds == fold) for fold in range(_N_FOLDS)]
        self._weights = cross_fit(by_fold, self._gammas)

    def _forget_episodes(self) -> None:
        self._n_episodes = 0
        self._n_steps = 0
        self._start_values: list[Floats] = []
        self._action_luck: list[Floats] = []
        self._unfinished = np.zeros(len(self._gammas))  # the luck of an episode that goes on

    def _apply(self, rows: HeldSteps) -> None:
        """Value the next steps, each with the critic of its episode's fold."""
        next_to_start = self._n_episodes + int(rows.times[0] > 0)
        self._start_values.append(self._values(rows.features[rows.times == 0], next_to_start))

        by_step = np.zeros(rows.rewards.shape)
        if rows.deviations.size:
            folds = _folds_of(rows, self._n_episodes)
            for fold, weights in enumerate(self._weights):
                is_in = folds == fold
                by_step[is_in] = action_luck(rows.select(is_in), weights.advantage, self._gammas)
        ended, self._unfinished = sums_by_episode(by_step, rows.ends, self._unfinished)
        self._action_luck.append(ended)
        self._n_episodes += len(ended)
        self._n_steps += len(by_step)

    def _values(self, features: NDArray[np.float32], first_episode: int) -> Floats:
        """Those of one start for each of n consecutive episodes, (n, k)."""
        values = np.empty((len(features), len(self._gammas)))
        for fold, weights in enumerate(self._weights):
            in_fold = slice((fold - first_episode) % _N_FOLDS, None, _N_FOLDS)
            values[in_fold] = features[in_fold] @ weights.value
        return values

    def _centred_start_values(self) -> Floats:
        values = np.concatenate(self._start_values)
        for fold in range(_N_FOLDS):
            values[fold::_N_FOLDS] -= values[fold::_N_FOLDS].mean(0)
        return values

    def _further_starts_wanted(self, returns: Floats, starts: Starts) -> int:
        """The number for each episode that gives a precision soonest, or 0."""
        of_start = self._centred_start_values()
        rest = returns / self._reward_size - np.concatenate(self._action_luck)
        total = rest.var(0)
        left = (rest - of_start).var(0)
        varies = total > _ROUNDING**2
        share = 1 - np.min(left[varies] / total[varies], initial=1.0)
        if share < _LEAST_START_SHARE:
            return 0
        # The least product of the variance that is left and the time that an episode takes.
        reset_cost = _RESET_STEPS * self._n_episodes / self._n_steps  # in episodes
        best = math.sqrt(share / max(1 - share, _ROUNDING) / reset_cost)
        n_each = min(round(best) - 1, _MOST_FURTHER)
        if n_each < 1:
            return 0
        gain = 1 / (1 - share + share / (n_each + 1))
        return n_each if starts.can_give(self._n_episodes, n_each, gain) else 0

    def _luck_of_starts(self, starts: Starts) -> Floats | float:
        """Each start's value, less the mean over it and its episode's further starts."""
        if not self._n_each:
            return 0.0

        def values_of(features: Floats, first_episode: int) -> Floats:
            return self._values(_with_constant(features), first_episode)

        new = range(len(self._start_luck), self._n_episodes)
        played = np.concatenate(self._start_values)[new.start :]
        means = starts.mean_values(new, played, self._n_each, values_of) if new else played
        if means is None:
            self._n_each = 0
            return 0.0
        self._start_luck = np.concatenate([self._start_luck, played - means])
        return self._start_luck


def _folds_of(rows: HeldSteps, first_episode: int) -> Integers:
    """That of each step, (T,)."""
    return (first_episode + rows.ends.cumsum() - rows.ends) % _N_FOLDS


def _with_constant(features: Floats) -> NDArray[np.float32]:
    """(n, [N], d) -> (n, d + 1). In the own view it takes the mean over agents."""
    rows = np.ones((len(features), features.shape[-1] + 1), np.float32)
    shared = features.mean(1) if features.ndim == 3 else features
    np.clip(shared, -_LARGEST_FEATURE, _LARGEST_FEATURE, out=rows[:, :-1])
    return rows
