"""The choice of LSTD's ridge, by cross-validation among the episodes that it learns from.

Those are cut into a few folds of consecutive episodes. LSTD's sums add up, so the sums without a
fold follow from copies that were taken at its two ends, and no step is summed twice. The weights
without a fold are scored on the returns that followed a sample of its states.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.numerics.linear import least_norm_solve
from marlpe.critics import ConsensusLSTD, Transitions
from marlpe.estimators.episodes import EpisodeBuffer, returns_to_go

_FIRST_FOLD = 16  # steps
_MOST_CUTS = 6  # with as many, neighbouring folds are merged
_MOST_ROWS = 2**17  # in the sample
_MOST_NUMBERS = 2**22  # likewise

_POWERS = (4, 2, 0, -2, -4, -6)  # of 10, by which the first strengths to try differ from a guess
_HOPELESS = 2.0  # times the least error so far. Weaker ridges would overfit still more
_JITTER = 1e-10  # of the diagonal, so that dependent features leave no system singular


class Sums(NamedTuple):
    """LSTD's sums over the first steps."""

    n_steps: int
    matrix: Floats  # (1, d, d), or (N, d, d) in the own view
    targets: Floats  # (N, d)


class Scored(NamedTuple):
    """Some of the steps, with the discounted return of each agent from there on."""

    rows: Integers  # (n,): their numbers among all steps
    times: Integers  # (n,)
    features: Floats  # (n, 1, d), or (n, N, d) in the own view
    returns: Floats  # (n, N)

    def is_clock(self) -> Flags:
        """(d,): the features that depend on the time alone, and are not always 0."""
        order = np.argsort(self.times, kind="stable")
        features = self.features[order]
        is_same_time = np.diff(self.times[order]) == 0
        differs = (features[1:] != features[:-1])[is_same_time]
        return features.any((0, 1)) & ~differs.any((0, 1))


class Sample:
    """A random sample of the steps so far, which is thinned out as they grow."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._rng = np.random.default_rng(0)
        self._share = 1.0  # of all steps: those whose draws are below it
        self._draws = np.zeros(0)
        self._n_steps = 0
        self._n_ended = 0  # steps whose episodes have ended
        self._rewards = EpisodeBuffer()
        self._rows = np.zeros(0, np.int64)
        self._features: list[Floats] = []
        # For those of the rows whose episodes have ended: the time, whether the returns are known,
        # and the returns.
        self._outcomes: list[Floats] = []

    def add(self, transitions: Transitions, ends: Flags) -> None:
        n_steps, n_agents = transitions.rewards.shape
        features = transitions.features.reshape(n_steps, -1, transitions.features.shape[-1])
        draws = self._rng.random((n_steps,))
        kept = np.flatnonzero(draws < self._share)
        self._draws = np.append(self._draws, draws[kept])
        self._rows = np.append(self._rows, self._n_steps + kept)
        self._features.append(features[kept])
        self._n_steps += n_steps
        rewards, lengths = self._rewards.push(transitions.rewards, ends)
        if len(lengths):
            is_cut = transitions.truncated[ends].reshape(len(lengths), -1).any(1)
            self._add_outcomes(rewards, lengths, np.asarray(is_cut))
        most_rows = min(_MOST_ROWS, _MOST_NUMBERS // (features[0].size + n_agents))
        while len(self._rows) > most_rows:
            self._share /= 2
            self._keep(self._draws < self._share)

    def finish(self) -> Scored:
        """The steps whose returns are known. The last episode must have ended."""
        self._keep(np.concatenate(self._outcomes)[:, 1] > 0)
        self._features = [np.concatenate(self._features)]
        outcomes = np.concatenate(self._outcomes)
        return Scored(self._rows, outcomes[:, 0].astype(int), self._features[0], outcomes[:, 2:])

    def _add_outcomes(self, rewards: Floats, lengths: Integers, is_cut: Flags) -> None:
        rows = self._rows[self._rows >= self._n_ended] - self._n_ended
        rows = rows[rows < len(rewards)]
        self._n_ended += len(rewards)
        by_agent = []
        for own_rewards in np.ascontiguousarray(rewards.T):
            returns, times, is_known = returns_to_go(own_rewards, lengths, is_cut, self._gamma)
            by_agent.append(returns[rows])
        self._outcomes.append(np.column_stack([times[rows], is_known[rows], *by_agent]))

    def _keep(self, is_kept: Flags) -> None:
        self._draws = self._draws[is_kept]
        self._rows = self._rows[is_kept]
        self._features = _masked(self._features, is_kept)
        self._outcomes = _masked(self._outcomes, is_kept)


class Folds:
    """Passes steps on to a critic, and keeps what is needed to validate it."""

    def __init__(self, critic: ConsensusLSTD) -> None:
        self._critic = critic
        self._sample = Sample(critic.gamma)
        self._n_steps = 0
        self._fold_size = _FIRST_FOLD
        self._cuts: list[Sums] = []

    def update(self, transitions: Transitions) -> None:
        has_stopped = transitions.terminated | transitions.truncated
        ends = np.asarray(has_stopped.reshape(len(transitions), -1).all(1))
        first = self._n_steps
        for stop in (np.flatnonzero(ends) + 1).tolist():
            if first + stop >= self._fold_size + (self._cuts[-1].n_steps if self._cuts else 0):
                self._learn(transitions[self._n_steps - first : stop])
                self._cut()
        self._learn(transitions[self._n_steps - first :])
        self._sample.add(transitions, ends)

    @cached_property
    def validation(self) -> "Validation":
        """That of all steps, once the last episode has ended."""
        total = self._sums()
        cuts = [cut for cut in self._cuts if cut.n_steps < total.n_steps]
        start = Sums(0, np.zeros(()), np.zeros(()))
        origin = self._critic.state_dict().get("origin")
        return Validation([start, *cuts, total], self._sample.finish(), origin)

    def _learn(self, transitions: Transitions) -> None:
        if len(transitions):
            self._critic.update(transitions)
            self._n_steps += len(transitions)

    def _cut(self) -> None:
        self._cuts.append(self._sums())
        if len(self._cuts) == _MOST_CUTS:
            self._cuts = self._cuts[1::2]
            self._fold_size = self._n_steps // len(self._cuts)

    def _sums(self) -> Sums:
        state = self._critic.state_dict()
        return Sums(self._n_steps, state["matrix"], state["targets"])


class Validation:
    """The errors of critics on the folds that they did not learn from.

    Args:
        cuts: the sums at the start, between the folds, and at the end.
        origin: that from which the features were summed, if there is one.
    """

    def __init__(self, cuts: list[Sums], scored: Scored, origin: Floats | None) -> None:
        self.scored = scored
        self._cuts = cuts
        self._origin = origin
        self._solved: dict[bytes, list[Floats]] = {}
        self._viewers: list[int] = []
        self._matrices: list[Floats] = []

    @property
    def is_possible(self) -> bool:
        """Whether there are two folds or more, and some returns to score them on."""
        return len(self._cuts) > 2 and len(self.scored.rows) > 0

    def squared_error(self, places: list[int], penalties: Floats) -> float:
        """That of the value of the team at these places, given a penalty for each sample, (d,)."""
        viewers = places if len(self._cuts[-1].matrix) > 1 else [0]
        # In the shared view all teams have one matrix, so one solve serves them all.
        key = np.append(penalties, viewers).tobytes()
        if key not in self._solved:
            self._solved[key] = self._weights_by_fold(viewers, penalties)
        bounds = np.searchsorted(self.scored.rows, [cut.n_steps for cut in self._cuts])
        total = 0.0
        for (start, stop), weights in zip(pairwise(bounds), self._solved[key], strict=True):
            values = np.tensordot(self.scored.features[start:stop], weights[:, places].mean(1), 1)
            returns = self.scored.returns[start:stop, places]
            total += np.square(values[:, viewers].mean(1) - returns.mean(1)).sum()
        return total

    def _weights_by_fold(self, viewers: list[int], penalties: Floats) -> list[Floats]:
        """For each fold, (d, N): the weights that each agent's rewards give without it."""
        total = self._cuts[-1]
        matrices = self._mean_matrices(viewers)
        diagonal = np.abs(total.matrix.diagonal(axis1=1, axis2=2)[viewers]).mean(0)
        ridge = _JITTER * diagonal
        ridge[: len(penalties)] += total.n_steps * penalties
        ridge[diagonal == 0] = 0  # features that never occurred are left out of the solve
        weights = []
        for fold, (before, after) in enumerate(pairwise(self._cuts)):
            matrix = matrices[-1] - matrices[fold + 1]
            matrix += matrices[fold]
            matrix[np.diag_indices_from(matrix)] += ridge
            weights.append(self._solve(matrix, total.targets - after.targets + before.targets))
        return weights

    def _mean_matrices(self, viewers: list[int]) -> list[Floats]:
        """At each cut, that of these agents. Those of the last team that asked are kept."""
        if viewers != self._viewers:
            self._viewers = viewers
            start, *later = (cut.matrix for cut in self._cuts)
            means = [each[viewers].mean(0) if len(each) > 1 else each[0] for each in later]
            self._matrices = [start, *means]
        return self._matrices

    def _solve(self, matrix: Floats, targets: Floats) -> Floats:
        if self._origin is not None:
            return least_norm_solve(matrix, targets.T, self._origin)
        used = np.flatnonzero(matrix.diagonal())
        if len(used) < len(matrix):
            matrix = matrix[np.ix_(used, used)]
        weights = np.zeros(targets.T.shape)
        weights[used] = np.linalg.solve(matrix, targets.T[used])
        return weights


def best_strength(error_of: Callable[[float], float], guess: float) -> float:
    """About where an error is least, from a millionth of the guess to ten thousand times that.

    With few episodes the error may have several dips, so the search does not just go downhill.
    """
    errors: dict[int, float] = {}
    for power in _POWERS:
        errors[power] = error_of(guess * 10.0**power)
        if errors[power] > _HOPELESS * min(errors.values()):
            break
    coarse = min(errors, key=errors.__getitem__)
    for power in (coarse - 1, coarse + 1):
        if min(_POWERS) < power < max(_POWERS):
            errors[power] = error_of(guess * 10.0**power)
    best = min(errors, key=errors.__getitem__)
    rise_below, rise_above = (errors.get(best + side, 0) - errors[best] for side in (-1, 1))
    if min(rise_below, rise_above) <= 0:
        return guess * 10.0**best
    # The lowest point of the parabola through the best and its neighbours.
    return guess * 10 ** (best + (rise_below - rise_above) / (rise_below + rise_above) / 2)


def _masked(parts: list[Floats], is_kept: Flags) -> list[Floats]:
    """The kept rows of arrays that follow one another."""
    masks = np.split(is_kept, np.cumsum([len(part) for part in parts], dtype=int))
    return [part[mask] for part, mask in zip(parts, masks, strict=False)]
