"""A study with its grids expanded and its objects loaded."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from marlpe.studies.spec.learner_entries import LearnerSpec
from marlpe.studies.spec.network_entries import NetworkSpec
from marlpe.studies.trials.folder import trial_name


class Combination(NamedTuple):
    """Places among a plan's networks, its learners, and that learner's candidates."""

    network: int
    learner: int
    choice: int


class Trial(NamedTuple):
    task: int
    number: int
    is_tuning: bool
    cells: list[Combination]

    @property
    def name(self) -> str:
        return trial_name(self.task, self.number, self.is_tuning)


@dataclass(frozen=True)
class StudyPlan:
    """All that decides a trial. It names no file but those in the user's own settings.

    Attributes:
        tasks: the environment's arguments, for each point of their grid.
        task_columns: how the table shows them.
        quantity: gamma, horizon and continuing.
        points: the numbers of samples after which critics are measured.
    """

    env: Any
    tasks: list[dict[str, Any]]
    task_columns: list[dict[str, Any]]
    policy: Any
    features: Any
    quantity: dict[str, Any]
    view: str
    sampling: str
    join_episodes: bool
    seed: int
    points: list[int]
    metrics: list[str]
    networks: list[NetworkSpec]
    learners: list[LearnerSpec]

    @cached_property
    def network_settings(self) -> set[str]:
        """The settings that any network names."""
        return {key for each in self.networks for key in each.settings}

    @cached_property
    def learner_settings(self) -> set[str]:
        """The settings that any learner names."""
        return {key for each in self.learners for key in each.columns[0]}

    def seed_of(self, number: int, is_tuning: bool = False) -> int:
        """A trial's seed. Its last bit keeps tuning apart from what is reported."""
        drawn = np.random.SeedSequence([self.seed, is_tuning, number]).generate_state(1)[0]
        return int(drawn) >> 2 << 1 | is_tuning

    def cells(self) -> list[Combination]:
        """Every candidate of every learner on every network."""
        return [
            Combination(network, place, choice)
            for network in range(len(self.networks))
            for place, learner in enumerate(self.learners)
            for choice in range(len(learner.candidates))
        ]
