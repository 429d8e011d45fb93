"""The estimators of an evaluation: those of the whole run, and those that each team has."""

from collections.abc import Hashable, Sequence

from marlpe._core.steps import Steps
from marlpe.critics import Critic
from marlpe.estimators.base import Columns, Estimator
from marlpe.estimators.critic_fit import CriticFit
from marlpe.estimators.endings import Endings
from marlpe.estimators.infos import Infos
from marlpe.estimators.returns import AgentReturns, TeamReturns
from marlpe.estimators.seeds import Seeds
from marlpe.estimators.start_values import StartValues


class _Collection(Estimator):
    """Each attribute is an `Estimator`. All get every step, and their columns make one table."""

    def add(self, steps: Steps) -> None:
        for estimator in vars(self).values():
            estimator.add(steps)

    def add_held_out(self, steps: Steps, critic: Critic) -> None:
        for estimator in vars(self).values():
            estimator.add_held_out(steps, critic)

    def by_episode(self) -> Columns:
        columns: Columns = {}
        for estimator in vars(self).values():
            for name, column in estimator.by_episode().items():
                if name in columns:
                    raise ValueError(f"two estimators give a column {name!r}: rename one")
                columns[name] = column
        return columns


class RunEstimators(_Collection):
    """Those that are the same for every team. They need no critic."""

    def __init__(
        self, agents: Sequence[Hashable], first_seed: int | None, info: Sequence[str]
    ) -> None:
        self.seeds = Seeds(first_seed)
        self.endings = Endings()
        self.agent_returns = AgentReturns(agents)
        self.infos = Infos(info)


class TeamEstimators(_Collection):
    """Those of one team, or of all agents together. They get the steps of just those agents."""

    def __init__(self, gamma: float, is_critic_linear: bool) -> None:
        self.returns = TeamReturns(gamma)
        self.start_values = StartValues(gamma, is_critic_linear)
        self.critic_fit = CriticFit(gamma)
