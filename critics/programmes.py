"""The step sizes and links of some time steps, worked out once for as many calls as may be."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.boxes import Box, boxed
from marlpe._core.compiling import rule
from marlpe.critics.memory import STEPS
from marlpe.critics.rounds import Links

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
    return np.uint64(min(time - programme.first, len(programme.step_sizes) - 1))


class Foresight:
    """Programmes for a critic whose links are the same in every round.

    Args:
        step_sizes: gives the rows of so many time steps from a first one.
        running: the figures of the critic's memory, which tell the time.
        reads_ahead: false if step sizes come from a user's function, which may change its mind.
    """

    def __init__(
        self,
        step_sizes: Callable[[int, int], Floats],
        links: Links,
        running: Floats,
        reads_ahead: bool,
    ) -> None:
        self._step_sizes, self._links, self._running = step_sizes, links, running
        self._reads_ahead, self._is_constant = reads_ahead, False
        self._latest: Any = None

    def programme(self, count: int) -> Box[Programme] | None:
        """One that covers the next time steps, unless they are too many to be worth keeping."""
        if self._is_constant:
            return self._latest
        reach = _AHEAD if self._reads_ahead else 1
        if not 0 < count <= reach:
            return None
        now, latest = int(self._running.item(STEPS)), self._latest
        if latest and not self._reads_ahead:
            latest.content.step_sizes[...] = self._step_sizes(now, 1)
        elif not (latest and 0 <= now - latest.content.first <= reach - count):
            sizes = self._step_sizes(now, reach)
            first, self._is_constant = now if len(sizes) > 1 else 0, len(sizes) < reach
            self._latest = boxed(Programme(first, sizes.copy(), self._links, NO_ERRORS))
        return self._latest
