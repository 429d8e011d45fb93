"""The estimators of an evaluation."""

import numpy as np

from marlpe._core.steps import Steps
from marlpe.critics import Critic
from marlpe.estimators.base import Columns, Estimator
from marlpe.estimators.critic_fit import CriticFit
from marlpe.estimators.endings import Endings
from marlpe.estimators.intervals import Moments
from marlpe.estimators.returns import AgentReturns, TeamReturns
from marlpe.estimators.start_values import StartValues


class Estimators(Estimator):
    """Each attribute is an `Estimator`. All get every step, and their columns make one table."""

    def __init__(self, n_agents: int, gamma: float, is_critic_linear: bool) -> None:
        self.team_returns = TeamReturns(gamma)
        self.agent_returns = AgentReturns(n_agents)
        self.endings = Endings()
        self.start_values = StartValues(gamma, is_critic_linear)
        self.critic_fit = CriticFit(gamma)

    def add(self, steps: Steps) -> None:
        for estimator in vars(self).values():
            estimator.add(steps)

    def add_held_out(self, steps: Steps, critic: Critic) -> None:
        for estimator in vars(self).values():
            estimator.add_held_out(steps, critic)

    def need_more(self) -> bool:
        """Whether the returns so far tie or are very skewed, as when an outcome is rare."""
        scale = self.agent_returns.largest_reward
        returns = Moments.of(np.column_stack(list(self.team_returns.by_episode().values())))
        ties = returns.ties(scale)
        if ties.all():  # in a zero-sum game the team's tie however long it runs
            return bool(self.agent_returns.moments.ties(scale).all())
        return bool(returns.are_skewed()[~ties].any())

    def by_episode(self) -> Columns:
        columns: Columns = {}
        for estimator in vars(self).values():
            for name, column in estimator.by_episode().items():
                if name in columns:
                    raise ValueError(f"two estimators give a column {name!r}: rename one")
                columns[name] = column
        return columns
