"""The seed from which each episode follows."""

import numpy as np

from marlpe._core.steps import Steps
from marlpe.estimators.base import Columns, Estimator


class Seeds(Estimator):
    """The column `seed`, which counts on from the first episode's. A log has none."""

    def __init__(self, first: int | None) -> None:
        self._first = first
        self._n_episodes = 0

    def add(self, steps: Steps) -> None:
        self._n_episodes += int(np.count_nonzero(steps.ends))

    def by_episode(self) -> Columns:
        if self._first is None:
            return {}
        return {"seed": np.arange(self._first, self._first + self._n_episodes)}
