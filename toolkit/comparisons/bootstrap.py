"""Statistics of scores, (seeds, tasks), with intervals by the stratified bootstrap.

They are those of Agarwal et al. (2021), "Deep reinforcement learning at the edge of the statistical
precipice". Training seeds are drawn again within each task.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import ALPHA, Estimate, unseen_share

_RESAMPLES = 4000
_BATCH = 200
_TRIMMED = 0.25  # of the scores, at each end
_ROUNDING = 1e-12


def interquartile_mean(scores: Floats) -> Estimate:
    """The mean of the middle half of all scores."""

    def statistic(*by_task: Floats, axis: int = -1) -> Any:
        return stats.trim_mean(np.concatenate(by_task, axis), _TRIMMED, axis)

    value = float(statistic(*scores.T))
    n_seeds, n_tasks = scores.shape
    if n_seeds < 2:
        return Estimate(value, -math.inf, math.inf)
    result = _resampled(statistic, list(scores.T))
    low, high = result.confidence_interval
    # No resample leaves the range of the scores, which for three seeds is often too narrow.
    margin = _expanded_quantile(n_seeds, n_tasks) * result.standard_error
    if high - low <= _ROUNDING:
        margin = _unseen_margin(scores.size)
    return Estimate(value, float(min(low, value - margin)), float(max(high, value + margin)))


def profile(scores: Floats, thresholds: Floats) -> Floats:
    """The share of scores above each threshold, and its lower and upper bounds: (3, thresholds)."""

    def statistic(*by_task: Floats, axis: int = -1) -> Any:
        return np.less.outer(thresholds, np.concatenate(by_task, axis)).mean(axis)

    return _with_interval(statistic, scores)


def chance_of_improvement(ours: Floats, theirs: Floats) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts half."""
    n_tasks = ours.shape[1]

    def statistic(*by_task: Floats, axis: int = -1) -> Any:
        pairs = zip(by_task[:n_tasks], by_task[n_tasks:], strict=True)
        gaps = np.array([our[..., :, None] - their[..., None, :] for our, their in pairs])
        return (1 + np.sign(gaps).mean((0, -2, -1))) / 2

    chance, low, high = _with_interval(statistic, ours, theirs)
    # Where one wins every time, so does it in every resample. Wilson's interval still has a width.
    least, most = _wilson(chance, len(ours), len(theirs), n_tasks)
    if math.isfinite(low):
        least = min(low, least)
        most = max(high, most)
    return Estimate(float(chance), float(least), float(most))


def _with_interval(statistic: Callable[..., Any], *all_scores: Floats) -> Floats:
    """The statistic of the columns of all these scores, and its lower and upper bounds."""
    columns = [column for scores in all_scores for column in scores.T]
    value = statistic(*columns)
    if min(map(len, columns)) < 2:
        return np.array([value, value - np.inf, value + np.inf])
    low, high = _resampled(statistic, columns).confidence_interval
    return np.array([value, np.minimum(low, value), np.maximum(high, value)])


def _resampled(statistic: Callable[..., Any], columns: list[Floats]) -> Any:
    quantile = _expanded_quantile(min(map(len, columns)), len(columns))
    return stats.bootstrap(
        columns,
        statistic,
        n_resamples=_RESAMPLES,
        batch=_BATCH,
        confidence_level=1 - 2 * stats.norm.sf(quantile),
        method="percentile",
        random_state=np.random.default_rng(0),
    )


def _expanded_quantile(n_seeds: int, n_columns: int) -> float:
    """The standard errors that cover 95%, as a few seeds understate their spread (Hesterberg)."""
    student = stats.t.ppf(1 - ALPHA / 2, (n_seeds - 1) * n_columns)
    return float(student * math.sqrt(n_seeds / (n_seeds - 1)))


def _unseen_margin(n_scores: int) -> float:
    """How far the largest share of runs that so few scores could miss would move the IQM.

    Such a run is taken to differ by 1, the whole range. From 13 scores on, all would be trimmed.
    """
    share = unseen_share(n_scores)
    return float(np.clip((share - _TRIMMED) / (1 - 2 * _TRIMMED), 0, 1))


def _wilson(chance: float, n_ours: int, n_theirs: int, n_tasks: int) -> tuple[float, float]:
    """Wilson's interval, for as many coin flips as have the variance of Mann and Whitney's test."""
    n_flips = 3 * n_ours * n_theirs * n_tasks / (n_ours + n_theirs + 1)
    weight = stats.norm.ppf(1 - ALPHA / 2) ** 2 / n_flips
    centre = chance + weight / 2
    margin = math.sqrt(weight * chance * (1 - chance) + weight**2 / 4)
    return max((centre - margin) / (1 + weight), 0), min((centre + margin) / (1 + weight), 1)
