"""All that an evaluation has learned and counted so far."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marlpe._core.steps import Steps
from marlpe.estimators.base import RETURN_COLUMNS, Columns
from marlpe.estimators.collection import RunEstimators
from marlpe.estimators.control_variates import ControlVariates, Starts
from marlpe.evaluation.assessment import Assessment
from marlpe.experience.setup import Setup
from marlpe.wrappers.rollout.featurising import Featuriser


@dataclass(eq=False)
class Evaluation:
    """All that takes in the steps of a run.

    Attributes:
        featuriser: without a critic, its one feature is a constant.
        whole: the assessment of all agents together.
        teams: each team's. Where there is just one, that is `whole`.
        starts: `None` without a critic or an environment, and then no luck is found.
        as_given: the settings that are reported as the user gave them.
        luck: what `find_luck` last found in each assessment's returns.
    """

    setup: Setup
    featuriser: Featuriser
    estimators: RunEstimators
    whole: Assessment
    teams: dict[str, Assessment]
    starts: Starts | None
    as_given: dict[str, Any]
    luck: dict[Assessment, Columns] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.assessments = list(dict.fromkeys([self.whole, *self.teams.values()]))
        weights = np.zeros((len(self.whole.agents), len(self.assessments)))
        for column, each in zip(weights.T, self.assessments, strict=True):
            column[each.places] = each.weight / len(each.agents)
        gammas = [self.setup.task.quantity.gamma if each else 1.0 for each in RETURN_COLUMNS]
        self._control_variates = ControlVariates(
            weights.repeat(len(gammas), axis=1), np.tile(gammas, len(self.assessments))
        )

    @property
    def largest_reward(self) -> float:
        return self.estimators.agent_returns.largest_reward

    def train(self, steps: Steps) -> None:
        self._count(steps)
        for assessment in self.assessments:
            assessment.train(steps, self.setup.task)

    def test(self, held_out: Steps) -> None:
        self._count(held_out)
        for assessment in self.assessments:
            assessment.test(held_out)

    def find_luck(self, is_final: bool) -> None:
        """Bring `luck` up to date. Unless it `is_final`, it serves only to foretell a width."""
        if self.starts is None:
            return
        tables = {each: each.estimators.returns.by_episode() for each in self.assessments}
        keys = [(each, name) for each in tables for name in RETURN_COLUMNS.values()]
        returns = np.column_stack([tables[each][name] for each, name in keys])
        n_studied = self.featuriser.n_studied
        if len(returns) < 2 * n_studied:  # too few would be left
            return
        variates = self._control_variates
        luck = (variates.luck if is_final else variates.likely_luck)(returns, self.starts)
        self.luck = {each: {} for each in tables}
        if luck is not None:
            luck[:n_studied] = np.nan  # even a critic that has not seen them fits them too well
            for (each, name), column in zip(keys, luck.T, strict=True):
                self.luck[each][name] = column

    def _count(self, steps: Steps) -> None:
        self.estimators.add(steps)
        if self.starts is not None:
            self._control_variates.add(steps)
