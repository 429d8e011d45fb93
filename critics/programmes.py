"""The step sizes and links of some time steps, worked out once for as many calls as may be."""

from collections.abc import Callable
from typing import NamedTuple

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
    """Programmes for a critic whose links stay, and whose step sizes depend on the time alone.

    Args:
        step_sizes: gives the rows of so many time steps from a first one.
        running: the figures of the critic's memory, which tell the time.
    """

    def __init__(
        self, step_sizes: Callable[[int, int], Floats], links: Links, running: Floats
    ) -> None:
        self._step_sizes, self._links, self._running = step_sizes, links, running
        self._latest = self._starting_at(int(running[STEPS]))
        self._is_constant = len(self._latest.content.step_sizes) == 1

    def programme(self, count: int) -> Box[Programme] | None:
        """One that covers the next time steps, unless they are too many to be worth keeping."""
        if self._is_constant:
            return self._latest
        if count > _AHEAD:
            return None
        now = int(self._running.item(STEPS))
        if not 0 <= now - self._latest.content.first <= _AHEAD - count:
            self._latest = self._starting_at(now)
        return self._latest

    def _starting_at(self, time: int) -> Box[Programme]:
        sizes = self._step_sizes(time, _AHEAD)
        return boxed(Programme(time if len(sizes) > 1 else 0, sizes, self._links, NO_ERRORS))
