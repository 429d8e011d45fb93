"""The returns of episodes: the team's, and each agent's."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.steps import Steps
from marlpe.estimators.base import Columns, Estimator
from marlpe.estimators.episodes import EpisodeBuffer, returns_to_go
from marlpe.estimators.intervals import Estimate, Moments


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
            "discounted_return": np.concatenate(self._discounted),
            "return": np.concatenate(self._undiscounted),
        }


class AgentReturns(Estimator):
    """Each agent's undiscounted return. A column for each of very many agents would not fit.

    Attributes:
        moments: of the N returns, over episodes.
        largest_reward: the largest size of any agent's reward, which sets the scale of rounding.
    """

    def __init__(self, n_agents: int) -> None:
        self.moments = Moments(n_agents)
        self.largest_reward = 0.0
        self._unfinished = np.zeros(n_agents)  # the sums of an episode that has not ended

    def add(self, steps: Steps) -> None:
        self.largest_reward = max(self.largest_reward, steps.rewards.max(), -steps.rewards.min())
        starts = np.append(0, np.flatnonzero(steps.ends[:-1]) + 1)
        sums = np.add.reduceat(steps.rewards, starts)
        sums[0] += self._unfinished
        n_ended = np.count_nonzero(steps.ends)
        self.moments.add(sums[:n_ended])
        self._unfinished = sums[n_ended:].sum(0)

    def estimates(self) -> list[Estimate]:
        """Each agent's mean return."""
        return self.moments.estimates(scale=0.0)
