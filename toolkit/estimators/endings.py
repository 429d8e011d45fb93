"""When and why episodes end."""

from collections import Counter

import numpy as np

from marlpe._core.arrays import Integers
from marlpe._core.steps import ALL, Steps
from marlpe.estimators.base import Columns, Estimator
from marlpe.wrappers.environments.time_limits import observed_limit

_CROWD = 5  # episodes


class Endings(Estimator):
    """The column `length`.

    Attributes:
        longest: the most steps in an episode.
        n_cut: the episodes that stopped although their future counts.
        pays_absent: in the own view, some agent was paid before it joined or after it left.
    """

    def __init__(self) -> None:
        self.longest = 0
        self.n_cut = 0
        self.pays_absent = False
        self._shortest = ALL
        self._lengths: list[Integers] = []
        self._timed_out: Counter[int] = Counter()  # the episodes that a time limit ended, by length

    def add(self, steps: Steps) -> None:
        if steps.present.ndim == 2:
            self.pays_absent |= bool(steps.rewards[~steps.present].any())
        if not steps.ends.any():
            return
        lengths = steps.times[steps.ends] + 1
        self._lengths.append(lengths)
        self._timed_out.update(lengths[steps.timed_out()[steps.ends]].tolist())
        self.longest = max(self.longest, int(lengths.max()))
        self._shortest = min(self._shortest, int(lengths.min()))
        self.n_cut += int(steps.cut_short().sum())

    def by_episode(self) -> Columns:
        return {"length": np.concatenate(self._lengths)}

    @property
    def time_limit(self) -> int | None:
        """The limit that episodes were seen to meet."""
        return observed_limit(self._timed_out, self.longest)

    @property
    def repeated_time_limit(self) -> int | None:
        """That limit, if several met it. A single episode may be truncated for any cause."""
        return self.time_limit if self._timed_out[self.longest] > 1 else None

    @property
    def ceiling(self) -> int | None:
        """The greatest length, if so many episodes have it that something must stop them there."""
        n_longest = sum(np.count_nonzero(lengths == self.longest) for lengths in self._lengths)
        return self.longest if n_longest >= _CROWD and not self.n_cut else self.fixed_length

    @property
    def fixed_length(self) -> int | None:
        """The length of all episodes, if there were several and none was cut."""
        are_several = sum(map(len, self._lengths)) > 1
        are_alike = are_several and self._shortest == self.longest and not self.n_cut
        return self.longest if are_alike else None
