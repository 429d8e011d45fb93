"""How well a critic's values predict the returns that follow held-out steps."""

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.steps import Steps
from marlpe.critics import Critic
from marlpe.estimators.base import Estimator
from marlpe.estimators.episodes import EpisodeBuffer, returns_to_go
from marlpe.estimators.intervals import Moments

_MOST_PAIRS = 2000


class CriticFit(Estimator):
    """The variance that the critic explains, beside a baseline that knows only the clock.

    The baseline predicts the mean training return from the same time of an episode. Variances are
    over steps and not episodes, so this gives no column.

    Attributes:
        pairs: (n, 2), the team's value and the return, of the first 2,000 held-out steps.
    """

    def __init__(self, gamma: float) -> None:
        self.pairs = np.zeros((0, 2))
        self._gamma = gamma
        self._rewards = EpisodeBuffer()
        self._values = EpisodeBuffer()
        self._counts = np.zeros(0)  # of the training returns from each time
        self._sums = np.zeros(0)
        self._has_all_agents = True  # or else the baseline has learned from other rewards
        self._errors = Moments(3)  # of predicting 0, the critic's value, and the baseline

    def add(self, steps: Steps) -> None:
        returns, times, _ = self._ended_returns(steps)
        if len(times):
            self._counts = _add_at(self._counts, times, np.ones(len(times)))
            self._sums = _add_at(self._sums, times, returns)

    def add_held_out(self, steps: Steps, critic: Critic) -> None:
        present = steps.present.reshape(len(steps.ends), -1)
        agents = counted_agents(critic)
        self._has_all_agents = isinstance(agents, slice)
        team_values = (critic.value(steps.states) * present)[:, agents].mean(-1)
        values, _ = self._values.push(team_values, steps.ends)
        their_steps = steps._replace(rewards=steps.rewards[:, agents])
        returns, times, is_known = self._ended_returns(their_steps)
        self._score(values[is_known], returns[is_known], times[is_known])

    def explained_variances(self, largest_reward: float) -> tuple[float | None, float | None]:
        """The critic's and the baseline's, or `None` where held-out returns do not vary.

        There is no baseline where agents have crashed or lied.
        """
        total, critic, baseline = self._errors.squares.tolist()
        rounding = 1e-9 * max(abs(self._errors.mean[0]), largest_reward)
        if total <= self._errors.count * rounding**2:
            return None, None
        return 1 - critic / total, 1 - baseline / total if self._has_all_agents else None

    def _ended_returns(self, steps: Steps) -> tuple[Floats, Integers, Flags]:
        """`returns_to_go` of the episodes that end among these steps."""
        rewards, lengths = self._rewards.push(steps.rewards.mean(1), steps.ends)
        return returns_to_go(rewards, lengths, steps.cut_short()[steps.ends], self._gamma)

    def _score(self, values: Floats, returns: Floats, times: Integers) -> None:
        times = np.minimum(times, len(self._counts) - 1)  # no training episode was longer
        baseline = self._sums[times] / self._counts[times]
        self._errors.add(np.column_stack([returns, returns - values, returns - baseline]))
        room = _MOST_PAIRS - len(self.pairs)
        self.pairs = np.vstack([self.pairs, np.column_stack([values[:room], returns[:room]])])


def counted_agents(critic: Critic) -> Flags | slice:
    """Those whose values count: the honest ones that are alive, or all if there are none."""
    faulty = critic.faulty
    return ~faulty if faulty.any() and not faulty.all() else slice(None)


def _add_at(totals: Floats, places: Integers, amounts: Floats) -> Floats:
    """`totals` with each amount added at its place, and lengthened as far as that takes."""
    result = np.bincount(places, amounts, len(totals)).astype(float, copy=False)
    result[: len(totals)] += totals
    return result
