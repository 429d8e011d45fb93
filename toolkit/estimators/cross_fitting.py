"""Linear critics for control variates, each fitted without the episodes that it is used on.

A return is its mean, plus the luck of the start, of each action, and of each transition:

    G = E[G] + (V(s_0) - E[V(s_0)]) + sum_t gamma^t A(s_t, a_t) + ...

Here V(s) = v . phi(s), and A(s, a) = sum_j (a_j . phi(s)) deviation_j. A deviation has mean 0, so
both terms have too, for any weights that do not depend on the episode itself.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe.estimators.episodes import returns_to_go
from marlpe.estimators.ridges import Ridges, Sums

_LAM = 0.85  # of the advantages that A is fitted to


class HeldSteps(NamedTuple):
    """T steps, with the rewards of k returns. The last feature is a constant."""

    features: NDArray[np.float32]  # (T, d)
    deviations: NDArray[np.float32]  # (T, m)
    rewards: Floats  # (T, k)
    times: Integers  # (T,)
    ends: Flags  # (T,)
    is_cut: Flags  # (T,)

    def select(self, rows: slice | Flags) -> "HeldSteps":
        return HeldSteps._make(field[rows] for field in self)


class Weights(NamedTuple):
    """Those of V and A, for k returns."""

    value: Floats  # (d, k)
    advantage: Floats  # (d, m, k)


def action_luck(rows: HeldSteps, advantage_weights: Floats, gammas: Floats) -> Floats:
    """gamma^t A(s_t, a_t) for each step, (T, k)."""
    d, m, k = advantage_weights.shape
    by_deviation = rows.features @ advantage_weights.reshape(d, m * k).astype(np.float32)
    by_deviation = by_deviation.reshape(len(rows.times), m, k)
    advantages = np.einsum("tm,tmk->tk", rows.deviations, by_deviation)
    return gammas ** rows.times[:, None] * advantages


def cross_fit(by_fold: Sequence[HeldSteps], gammas: Floats) -> list[Weights]:
    """For each fold of whole episodes, weights that depend only on the other folds.

    Candidates are fitted without two folds at a time. Each of the two then validates them for the
    other: it decides how much of each candidate to take, which is none if all are useless.
    """
    # A state that never came has a feature that is always 0, and a weight of 0.
    occurs = np.any([rows.features.any(0) for rows in by_fold], axis=0)
    if not occurs.all():
        by_fold = [rows._replace(features=rows.features.compress(occurs, 1)) for rows in by_fold]
    folds = [_Fold(rows, gammas) for rows in by_fold]
    validated: list[list[tuple[_Fold, _Candidates]]] = [[] for _ in folds]
    for one, other in combinations(range(len(folds)), 2):
        rest = [fold for place, fold in enumerate(folds) if place not in (one, other)]
        candidates = _fitted_candidates(rest)
        validated[one].append((folds[other], candidates))
        validated[other].append((folds[one], candidates))
    blends = map(_best_blend, validated)
    return [Weights._make(_padded(weights, occurs) for weights in blend) for blend in blends]


class _Candidates(NamedTuple):
    """Several weights for V, and several for A."""

    values: Floats  # (d, candidates, k)
    advantages: Floats  # (d, m, candidates, k)


class _Fold:
    """Whole episodes, and the sums that least squares needs of them.

    Attributes:
        returns: (E, k).
    """

    def __init__(self, rows: HeldSteps, gammas: Floats) -> None:
        self.rows = rows
        self._gammas = gammas
        self._starts = np.flatnonzero(rows.times == 0)
        returns = self._sums_to_go(rows.rewards, gammas, rows.is_cut[rows.ends])
        self.returns = returns[self._starts]
        self.of_steps = Sums(rows.features, returns)
        self.of_starts = Sums(rows.features[self._starts], self.returns)

    def advantage_products(self, value_weights: Floats) -> NDArray[Any]:
        """The sum of features times deviations times lambda-advantages, (d, m k)."""
        rows = self.rows
        values = rows.features @ value_weights.astype(np.float32)
        next_values = np.where(rows.ends[:, None], 0.0, np.roll(values, -1, axis=0))
        td_errors = rows.rewards + self._gammas * next_values - values
        td_errors[rows.is_cut] = 0.0  # the next value is unknown
        advantages = self._sums_to_go(td_errors, _LAM * self._gammas, np.zeros_like(rows.ends))
        products = rows.deviations[:, :, None] * advantages[:, None].astype(np.float32)
        return rows.features.T @ products.reshape(len(values), -1)

    def luck(self, candidates: _Candidates) -> Floats:
        """What each candidate makes of each episode, (E, candidates, k)."""
        values = np.tensordot(self.rows.features[self._starts], candidates.values, axes=1)
        d, m, n_advantages, k = candidates.advantages.shape
        side_by_side = candidates.advantages.reshape(d, m, n_advantages * k)
        by_step = action_luck(self.rows, side_by_side, np.tile(self._gammas, n_advantages))
        of_actions = np.add.reduceat(by_step, self._starts).reshape(len(values), n_advantages, k)
        return np.concatenate([values - values.mean(0), of_actions], axis=1)

    def _sums_to_go(self, amounts: Floats, discounts: Floats, is_cut: Flags) -> Floats:
        lengths = np.diff(self._starts, append=len(amounts))
        columns = zip(np.ascontiguousarray(amounts.T), discounts, strict=True)
        sums = [returns_to_go(column, lengths, is_cut, rate)[0] for column, rate in columns]
        return np.column_stack(sums)


def _fitted_candidates(folds: Sequence[_Fold]) -> _Candidates:
    """For each penalty: V from all steps, V from the starts alone, and A."""
    on_steps = Ridges([fold.of_steps for fold in folds])
    on_starts = Ridges([fold.of_starts for fold in folds])
    from_steps = on_steps.solve(on_steps.products)
    values = np.stack(from_steps + on_starts.solve(on_starts.products), axis=1)

    d, _, k = values.shape
    m = folds[0].rows.deviations.shape[1]
    if not m:
        return _Candidates(values, np.zeros((d, 0, 0, k)))
    # Deviations are taken as uncorrelated, so that one (d, d) matrix serves them all.
    squares: Any = sum(np.square(fold.rows.deviations, dtype=float).sum(0) for fold in folds)
    variances = (squares + 1) / on_steps.n_samples
    baseline = from_steps[len(from_steps) // 2]
    solved = on_steps.solve(np.sum([fold.advantage_products(baseline) for fold in folds], axis=0))
    advantages = np.stack([each.reshape(d, m, k) for each in solved], axis=2)
    return _Candidates(values, advantages / variances[:, None, None])


def _best_blend(validated: list[tuple[_Fold, _Candidates]]) -> Weights:
    """The mean candidates, in the shares that best explain the folds which they have not seen."""
    luck = np.concatenate([fold.luck(candidates) for fold, candidates in validated])
    returns = np.concatenate([fold.returns for fold, _ in validated])
    shares = np.column_stack([_shares(luck[..., j], each) for j, each in enumerate(returns.T)])

    values = np.mean([candidates.values for _, candidates in validated], axis=0)
    advantages = np.mean([candidates.advantages for _, candidates in validated], axis=0)
    of_values, of_advantages = np.split(shares, [values.shape[1]])
    return Weights((values * of_values).sum(-2), (advantages * of_advantages).sum(-2))


def _padded(weights: Floats, occurs: Flags) -> Floats:
    """The weights of all features, from those of the features that occur."""
    padded = np.zeros((len(occurs), *weights.shape[1:]))
    padded[occurs] = weights
    return padded


def _shares(luck: Floats, returns: Floats) -> Floats:
    """Least squares with no negative share, and a ridge against blowing up mere rounding."""
    from scipy.optimize import nnls  # slow to import

    n_candidates = luck.shape[1]
    ridge = returns.std() * np.eye(n_candidates)
    return nnls(np.vstack([luck, ridge]), np.pad(returns - returns.mean(), (0, n_candidates)))[0]
