"""The returns of episodes: the team's, and each agent's."""

from collections.abc import Hashable, Sequence

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.steps import Steps
from marlpe.estimators.base import Columns, Estimator, return_column
from marlpe.estimators.episodes import EpisodeBuffer, returns_to_go, sums_by_episode
from marlpe.estimators.intervals import Estimate, Moments

MOST_CELLS = 40_000_000  # in the agents' columns together: 320 MB


class TeamReturns(Estimator):
    """The columns `discounted_return` and `return`, of the mean reward over agents."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._rewards = EpisodeBuffer()
        self._discounted: list[Floats] = []
        self._undiscounted: list[Floats] = []

    def add(self, steps: Steps) -> None:
        rewards, lengths = self._rewards.push(steps.rewards.mean(1), steps.ends)
        if not len(lengths):
            return
        returns, _, _ = returns_to_go(rewards, lengths, steps.cut_short()[steps.ends], self._gamma)
        starts = lengths.cumsum() - lengths
        self._discounted.append(returns[starts])
        self._undiscounted.append(np.add.reduceat(rewards, starts))

    def by_episode(self) -> Columns:
        return {
            "return": np.concatenate(self._undiscounted),
            "discounted_return": np.concatenate(self._discounted),
        }


class AgentReturns(Estimator):
    """Each agent's undiscounted return, with a column for each as long as those fit in memory.

    Attributes:
        moments: of the N returns, over episodes.
        largest_reward: the largest size of any agent's reward, which sets the scale of rounding.
    """

    def __init__(self, agents: Sequence[Hashable]) -> None:
        self.moments = Moments(len(agents))
        self.largest_reward = 0.0
        self._unfinished = np.zeros(len(agents))  # the sums of an episode that has not ended
        self._agents = agents
        self._rows: list[Floats] = []

    def add(self, steps: Steps) -> None:
        self.largest_reward = max(self.largest_reward, steps.rewards.max(), -steps.rewards.min())
        sums, self._unfinished = sums_by_episode(steps.rewards, steps.ends, self._unfinished)
        self.moments.add(sums)
        if not self.has_columns:
            self._rows.clear()
        elif len(sums):
            self._rows.append(sums)

    @property
    def has_columns(self) -> bool:
        return self.moments.count * len(self._agents) <= MOST_CELLS

    def by_episode(self) -> Columns:
        if not self.has_columns:
            return {}
        columns = np.concatenate(self._rows).T
        self._rows = [columns.T]  # or they would be in memory twice
        return dict(zip(map(return_column, self._agents), columns, strict=True))

    def estimates(self) -> list[Estimate]:
        """Each agent's mean return."""
        return self.moments.estimates(scale=0.0)
