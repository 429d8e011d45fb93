"""The step sizes and links of some time steps, worked out once for as many calls as may be."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.boxes import Box, boxed
from marlpe._core.compiling import rule
from marlpe.critics.graphs.rounds import Links
from marlpe.critics.kernels.state import STEPS
from marlpe.critics.rules.schedules import Schedule, is_built_in

NO_ERRORS = np.zeros((0, 0))
_AHEAD = 1000  # time steps


class Programme(NamedTuple):
    """What some time steps bring besides their samples."""

    first: int  # the time step of the first step size
    step_sizes: Floats  # a row for each or one for all: the step size, then the correction's
    links: Links  # the rounds that fall due
    errors: Floats  # (T, N) to be filled with TD errors, or empty


@rule
def row_of(programme: Programme, time: int) -> np.uint64:
    """Where the step sizes of a time step are."""
    return np.uint64(time - programme.first if len(programme.step_sizes) > 1 else 0)


class Foresight:
    """Programmes for a critic whose links are the same in every round.

    Args:
        running: the figures of the critic's memory, which tell the time.
        schedules: those among its settings. A user's may change its mind, so it is not read ahead.
    """

    def __init__(self, links: Links, running: Floats, schedules: list[Schedule]) -> None:
        self._links, self._running, self._is_constant = links, running, not schedules
        self._reach = _AHEAD if all(map(is_built_in, schedules)) else 1
        self._latest: Box[Programme] | None = None

    def programme(self, count: int, rows: Callable[[int, int], Floats]) -> Box[Programme] | None:
        """One for the next time steps, unless they are too many to be worth keeping.

        `rows` gives the step sizes of so many time steps from a first one.
        """
        latest = self._latest
        if latest and self._is_constant:
            return latest
        if not 0 < count <= self._reach:
            return None
        now = int(self._running.item(STEPS))
        if latest and self._reach == 1:
            latest.content.step_sizes[...] = rows(now, 1)
        elif not (latest and 0 <= now - latest.content.first <= self._reach - count):
            sizes = rows(now, self._reach)
            self._latest = boxed(Programme(now, sizes, self._links, NO_ERRORS))
        return self._latest
