"""A study with its grids expanded and its objects loaded."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from marlpe.studies.spec.learner_entries import LearnerSpec
from marlpe.studies.spec.metric_entries import Metric
from marlpe.studies.spec.network_entries import NetworkSpec


class Combination(NamedTuple):
    """One critic to run, by its indices in a plan's networks, learners and their candidates."""

    network: int
    learner: int
    candidate: int


class Trial(NamedTuple):
    """The work for one seed in one task. Tuning trials are numbered apart from the others.

    Attributes:
        first_point: the index of the first point at which errors are needed.
    """

    task: int
    number: int
    is_tuning: bool
    combinations: list[Combination]
    first_point: int = 0


class TrialInputs(NamedTuple):
    """What a finished trial took in.

    Attributes:
        checksum: of all its samples.
        files: a digest for each data file that it read, by its path from the study's folder.
    """

    task: int
    seed: int
    checksum: int
    files: dict[str, str]


@dataclass(frozen=True)
class StudyPlan:
    """All that decides a trial.

    Attributes:
        tasks: each set of arguments for the environment.
        task_columns: their cells in the table.
        quantity: gamma, horizon and continuing.
        points: the numbers of samples after which critics are measured, from 0 up.
        own_metrics: the user's functions among the `metrics`, by name.
        home: the folder of the study's file.
        files_read: digests of the data files that planning read. Code may keep what it has read,
            so a trial in the same process need not open them again.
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
    own_metrics: dict[str, Metric]
    networks: list[NetworkSpec]
    learners: list[LearnerSpec]
    home: Path
    files_read: dict[str, str]

    @cached_property
    def network_settings(self) -> set[str]:
        """The settings that any network names."""
        return {key for network in self.networks for key in network.settings}

    @cached_property
    def learner_settings(self) -> set[str]:
        """The settings that any learner names."""
        return {key for learner in self.learners for key in learner.columns[0]}

    def seed_of(self, number: int, is_tuning: bool = False) -> int:
        """A trial's seed, below 2^31. It is odd for tuning, and even for what is reported."""
        (drawn,) = np.random.SeedSequence([self.seed, is_tuning, number]).generate_state(1)
        even = int(drawn) // 4 * 2
        return even + 1 if is_tuning else even

    def combinations(self) -> list[Combination]:
        """Every candidate of every learner on every network."""
        return [
            Combination(network, learner, candidate)
            for network in range(len(self.networks))
            for learner, spec in enumerate(self.learners)
            for candidate in range(len(spec.candidates))
        ]

    def combinations_to_tune(self) -> list[Combination]:
        return [each for each in self.combinations() if self.learners[each.learner].tuned]
