"""The Monte Carlo side of an evaluation: returns, and how well held-out values predict them."""

from collections import Counter

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.compiling import kernel
from marlpe._core.steps import Steps
from marlpe.estimators.intervals import Moments
from marlpe.estimators.start_values import Starts
from marlpe.wrappers.environments.time_limits import observed_limit
from marlpe.wrappers.rollout.task import MOST_TAIL

_MOST_POINTS = 2000


class Ledger:
    """Keeps two numbers for each episode and running sums, and steps only until their episode ends.

    Attributes:
        starts: what the critic's start value is found from.
        lengths: how many episodes had each length.
        n_cut: the episodes that stopped although their future counts.
        largest_reward: the largest size of any agent's reward.
        held_out: up to 2,000 pairs of a held-out step's value and its return, (n, 2).
    """

    def __init__(self, n_agents: int, gamma: float, is_linear: bool) -> None:
        self._gamma = gamma
        self._returns: list[Floats] = []
        self._waiting: list[Floats] = []  # an open episode's team rewards and values
        self._unfinished = np.zeros(n_agents)
        self.starts = Starts(gamma, is_linear)
        self._by_time = np.zeros((2, 0))  # the count and sum of training returns
        self._errors = Moments(3)  # of predicting nothing, the critic's value, and the clock's
        self.agent_returns = Moments(n_agents)
        self._timed_out: Counter[int] = Counter()
        self.lengths: Counter[int] = Counter()
        self.n_cut = 0
        self.largest_reward, self.held_out = 0.0, np.zeros((0, 2))

    def record(self, steps: Steps, values: Floats | None = None) -> None:
        """Take in featurised steps. Held-out ones come with the team's values, (T,)."""
        self.largest_reward = max(self.largest_reward, steps.rewards.max(), -steps.rewards.min())
        self.starts.add(steps)
        stops = np.flatnonzero(steps.ends) + 1  # the row after each episode
        self._add_agent_returns(steps.rewards, stops)
        team = steps.rewards.mean(1)
        self._waiting.append(np.column_stack([team, team if values is None else values]))
        if not len(stops):
            return
        rows = np.concatenate(self._waiting)
        stops += len(rows) - len(team)
        rows, self._waiting = rows[: stops[-1]], [rows[stops[-1] :].copy()]
        is_cut = steps.cut_short()[steps.ends]
        self.lengths.update((steps.times[steps.ends] + 1).tolist())
        self._timed_out.update((steps.times[steps.timed_out()] + 1).tolist())
        self.n_cut += int(is_cut.sum())
        returns, times, is_known = _returns_to_go(rows[:, 0].copy(), stops, is_cut, self._gamma)
        starts = np.append(0, stops[:-1])
        self._returns.append(
            np.column_stack([returns[starts], np.add.reduceat(rows[:, 0], starts)])
        )
        if values is None:
            self._learn_clock(times, returns)
        else:
            self._score(times[is_known], returns[is_known], rows[is_known, 1])

    @property
    def returns(self) -> Floats:
        """Each episode's team return, discounted and not, (E, 2)."""
        return np.concatenate(self._returns)

    @property
    def time_limit(self) -> int | None:
        """The limit that episodes were seen to meet."""
        return observed_limit(self._timed_out, max(self.lengths))

    def explained_variances(self) -> tuple[float | None, float | None]:
        """The critic's and the clock's, or `None` where held-out returns do not vary."""
        total, critic, clock = self._errors.squares.tolist()
        rounding = 1e-9 * max(abs(self._errors.mean[0]), self.largest_reward)
        if total <= self._errors.count * rounding**2:
            return None, None
        return 1 - critic / total, 1 - clock / total

    def _add_agent_returns(self, rewards: Floats, stops: Integers) -> None:
        sums = np.add.reduceat(rewards, np.append(0, stops[stops < len(rewards)]))
        sums[0] += self._unfinished
        self.agent_returns.add(sums[: len(stops)])
        self._unfinished = sums[len(stops) :].sum(0)

    def _learn_clock(self, times: Integers, returns: Floats) -> None:
        known = self._by_time.shape[1]
        sums = np.array([np.bincount(times, each, known) for each in (None, returns)], dtype=float)
        sums[:, :known] += self._by_time
        self._by_time = sums

    def _score(self, times: Integers, returns: Floats, values: Floats) -> None:
        counts, sums = self._by_time[:, np.minimum(times, self._by_time.shape[1] - 1)]
        self._errors.add(np.column_stack([returns, returns - values, returns - sums / counts]))
        room = _MOST_POINTS - len(self.held_out)
        self.held_out = np.vstack([self.held_out, np.column_stack([values[:room], returns[:room]])])


@kernel
def _returns_to_go(
    rewards: Floats, ends: Integers, is_cut: Flags, gamma: float
) -> tuple[Floats, Integers, Flags]:
    """For each step of whole episodes: its discounted return, its time, and whether to score it.

    An episode that was cut is taken to go on earning what it earned in its second half.
    """
    returns, times = np.empty(len(rewards)), np.empty(len(rewards), np.int64)
    is_known, start = np.empty(len(rewards), np.bool_), 0
    for episode in range(len(ends)):
        end, future, guess = ends[episode], 0.0, 0.0
        if is_cut[episode] and gamma < 1:
            future, guess = rewards[(start + end) // 2 : end].mean() / (1 - gamma), 1.0
        for t in range(end - 1, start - 1, -1):
            future, guess = rewards[t] + gamma * future, gamma * guess
            returns[t], times[t], is_known[t] = future, t - start, guess <= MOST_TAIL
        start = end
    return returns, times, is_known
