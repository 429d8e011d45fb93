"""The mean return of a policy, or the difference of two, over episodes and training seeds.

All runs meet the same episode seeds. So the luck of an episode is shared, and cancels in a
difference as far as the policies are alike. Training seeds are independent of each other. What
the critics see of the remaining luck is taken off, where that narrows the interval.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import Estimate, controlled, estimate


class Runs(NamedTuple):
    """The returns of one policy, (E,); or of one for each training seed, which then `vary`.

    Attributes:
        luck: the control variates of those returns, if they have any.
    """

    returns: Sequence[Floats]
    vary: bool = False
    luck: Sequence[Floats | float] | None = None

    def without_luck(self) -> "Runs":
        """With NaN where the luck is unknown."""
        if self.luck is None:
            return self
        return Runs([a - b for a, b in zip(self.returns, self.luck, strict=True)], self.vary)

    def after(self, n_episodes: int) -> "Runs":
        return Runs([each[n_episodes:] for each in self.returns], self.vary)

    @property
    def means(self) -> Floats:
        """The mean return of each run."""
        return np.array([each.mean() for each in self.returns])

    def first(self, n_episodes: int) -> Floats:
        """(runs, n_episodes)."""
        return np.array([each[:n_episodes] for each in self.returns])


def contrast(plus: Runs, minus: Runs | None, alpha: float) -> Estimate:
    """The mean return of `plus`, less that of `minus` if it is given."""
    signed = [(1, plus)] if minus is None else [(1, plus), (-1, minus)]
    every_run = [returns for _, runs in signed for returns in runs.returns]
    n_episodes = min(map(len, every_run))  # a budget in steps gives unequal numbers
    by_episode = _by_episode(signed, n_episodes)
    largest_return = max(np.abs(returns).max() for returns in every_run)
    over_episodes = estimate(by_episode, alpha, scale=largest_return)
    luckless = [(sign, runs.without_luck()) for sign, runs in signed]
    luck = by_episode - _by_episode(luckless, n_episodes)
    if narrower := controlled(by_episode, luck, alpha, scale=largest_return):
        n_unknown = int(np.isnan(luck).sum())  # those come first
        signed = [(sign, runs.after(n_unknown)) for sign, runs in luckless]
        by_episode = (by_episode - luck)[n_unknown:]
        over_episodes = narrower
    trained = [runs for _, runs in signed if runs.vary]
    if not trained:
        return over_episodes

    mean = float(sum(sign * runs.means.mean() for sign, runs in signed))
    margin = _margin_over_seeds(trained, by_episode, alpha)
    below = max(margin, over_episodes.mean - over_episodes.low)
    above = max(margin, over_episodes.high - over_episodes.mean)
    return Estimate(mean, mean - below, mean + above)


def unpaired_contrast(plus: Runs, minus: Runs, alpha: float) -> Estimate:
    """From all the episodes of each. The margins are added, which holds for any correlation."""
    first = contrast(plus, None, alpha)
    second = contrast(minus, None, alpha)
    return Estimate(first.mean - second.mean, first.low - second.high, first.high - second.low)


def _by_episode(signed: list[tuple[int, Runs]], n_episodes: int) -> Floats:
    return np.sum([sign * runs.first(n_episodes).mean(0) for sign, runs in signed], axis=0)


def _margin_over_seeds(trained: list[Runs], by_episode: Floats, alpha: float) -> float:
    """Welch's, with one more term for the luck that all runs share, which their spread hides."""
    n_episodes = len(by_episode)
    if n_episodes < 2 or any(len(runs.returns) < 2 for runs in trained):
        return math.inf
    variances = [runs.means.var(ddof=1) / len(runs.returns) for runs in trained]
    freedoms = [len(runs.returns) - 1 for runs in trained]
    unshared = sum(_residual_variance(runs.first(n_episodes)) for runs in trained)
    variances.append(max(by_episode.var(ddof=1) - unshared, 0) / n_episodes)
    freedoms.append(n_episodes - 1)

    total = sum(variances)
    if total == 0:
        return 0.0
    freedom = 1 / np.sum(np.square(np.divide(variances, total)) / freedoms)  # Satterthwaite's
    return float(stdtrit(freedom, 1 - alpha / 2) * math.sqrt(total))


def _residual_variance(returns: Floats) -> float:
    """That of the mean over runs, for what no run and no episode explains of (runs, E) returns."""
    n_runs, n_episodes = returns.shape
    residuals = returns - returns.mean(0) - returns.mean(1, keepdims=True) + returns.mean()
    return float(np.square(residuals).sum() / ((n_runs - 1) * (n_episodes - 1)) / n_runs)
