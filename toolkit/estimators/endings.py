"""When and why episodes end."""

from collections import Counter

import numpy as np

from marlpe._core.arrays import Integers
from marlpe._core.steps import Steps
from marlpe.estimators.base import Columns, Estimator
from marlpe.wrappers.environments.time_limits import observed_limit


class Endings(Estimator):
    """The column `length`.

    Attributes:
        longest: the most steps in an episode.
        n_cut: the episodes that stopped although their future counts.
    """

    def __init__(self) -> None:
        self.longest = 0
        self.n_cut = 0
        self._lengths: list[Integers] = []
        self._timed_out: Counter[int] = Counter()  # the episodes that a time limit ended, by length

    def add(self, steps: Steps) -> None:
        if not steps.ends.any():
            return
        lengths = steps.times[steps.ends] + 1
        self._lengths.append(lengths)
        self._timed_out.update(lengths[steps.timed_out()[steps.ends]].tolist())
        self.longest = max(self.longest, int(lengths.max()))
        self.n_cut += int(steps.cut_short().sum())

    def by_episode(self) -> Columns:
        return {"length": np.concatenate(self._lengths)}

    @property
    def time_limit(self) -> int | None:
        """The limit that episodes were seen to meet."""
        return observed_limit(self._timed_out, self.longest)
