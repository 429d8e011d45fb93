"""Further first states for the control variates, where resets are cheap and change nothing."""

import time
from collections.abc import Iterator
from functools import cached_property

from marlpe._core.arrays import Floats
from marlpe._core.quantity import layers
from marlpe.experience.gathering import Gatherer
from marlpe.experience.repeating import counts_resets
from marlpe.experience.setup import Setup
from marlpe.wrappers.rollout.task import Task

_N_TIMED = 3  # resets, of which the quickest counts
_FREE_SECONDS = 1.0
_FREE_SHARE = 0.5  # of the time that the episodes took
_UNUSED = "The critic could not take the luck of the starts out of the estimate, because "


class FurtherStarts:
    """The `Starts` of an evaluation. Where it refuses them, it says why in the set-up's notes.

    Args:
        piece_size: how many starts to hold at a time.
        is_last_use: no episode will be played after them, and the environment is not the user's.
    """

    def __init__(
        self, setup: Setup, gatherer: Gatherer, piece_size: int, is_last_use: bool
    ) -> None:
        assert isinstance(setup.task, Task)
        self._task = setup.task
        self._notes = setup.notes
        self._gatherer = gatherer
        self._piece_size = piece_size
        self._is_last_use = is_last_use
        self._is_refused = False

    def can_give(self, n_episodes: int, n_each: int, gain: float) -> bool:
        if self._task.is_compiled or self._is_refused:
            return not self._is_refused
        self._gatherer.finish_episode()
        if self._would_leave_marks:
            self._refuse("the environment changes with its resets, or counts them")
        elif self._take_too_long(n_episodes, n_each + 1, gain):
            self._refuse("further resets would take longer than the episodes that they save")
        return not self._is_refused

    def features(self, episodes: list[range]) -> Iterator[tuple[range, Floats]]:
        size = self._piece_size
        pieces = [each[k : k + size] for each in episodes for k in range(0, len(each), size)]
        return zip(pieces, self._gatherer.starts(pieces), strict=True)

    def give_up(self) -> None:
        self._refuse("the seed alone does not decide an episode's first state")

    def _refuse(self, cause: str) -> None:
        self._is_refused = True
        self._notes.append(f"{_UNUSED}{cause}.")

    @cached_property
    def _would_leave_marks(self) -> bool:
        if any(type(layer).__name__ == "RecordVideo" for layer in layers(self._task.env)):
            return True
        return not self._is_last_use and counts_resets(self._task)

    def _take_too_long(self, n_episodes: int, n_resets: int, gain: float) -> bool:
        """With wide margins, since only here does a report depend on the clock."""
        seconds_each = n_resets * self._reset_seconds
        is_noticeable = seconds_each * n_episodes > _FREE_SECONDS
        share = seconds_each / self._task.episode_seconds
        return is_noticeable and share > max(gain - 1, _FREE_SHARE)

    @cached_property
    def _reset_seconds(self) -> float:
        batch = range(self._task.batch_size or 1)
        durations = []
        for _ in range(_N_TIMED):
            began = time.perf_counter()
            self._task.starts(batch)
            durations.append(time.perf_counter() - began)
        return min(durations) / len(batch)
