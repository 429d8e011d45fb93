"""Further first states for the control variates, where resets are cheap and change nothing."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.quantity import layers
from marlpe.experience.gathering import Gatherer
from marlpe.experience.repeating import counts_resets
from marlpe.experience.setup import Setup
from marlpe.wrappers.rollout.task import Task

# The j-th further start of episode e is that of the episode 2^29 + 2^23 j + e, which is not played.
_FIRST_FURTHER = 2**29
_MOST_EPISODES = 2**23  # that get further starts
_N_TRIED = 8  # episodes that must start as they did, before any further start is made
_ROUNDING = 1e-5  # of values, whose unit is the largest reward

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
        with self._resetting():
            if self._would_leave_marks:
                self._refuse("the environment changes with its resets, or counts them")
            elif self._take_too_long(n_episodes, n_each + 1, gain):
                self._refuse("further resets would take longer than the episodes that they save")
        return not self._is_refused

    def mean_values(
        self,
        episodes: range,
        played: Floats,
        n_each: int,
        values_of: Callable[[Floats, int], Floats],
    ) -> Floats | None:
        episodes = range(episodes.start, min(episodes.stop, _MOST_EPISODES))

        def summed_values(owners: range, offsets: Sequence[int]) -> Floats:
            """For each of those episodes, the sum over the starts at these offsets from its own."""
            sums = np.zeros((len(owners), played.shape[1]))
            pieces = [piece for offset in offsets for piece in self._pieces(owners, offset)]
            for piece, features in zip(pieces, self._gatherer.starts(pieces), strict=True):
                first = piece.start % _MOST_EPISODES
                sums[first - owners.start :][: len(piece)] += values_of(features, first)
            return sums

        def start_as_they_did(owners: range) -> bool:
            again = summed_values(owners, [0])
            return np.allclose(again, played[: len(owners)], rtol=_ROUNDING, atol=_ROUNDING)

        with self._resetting():
            if start_as_they_did(episodes[:_N_TRIED]):
                offsets = [_FIRST_FURTHER + j * _MOST_EPISODES for j in range(n_each)]
                further = summed_values(episodes, offsets)
                if start_as_they_did(episodes):  # so all those resets have changed nothing
                    means = played.copy()
                    means[: len(episodes)] = (played[: len(episodes)] + further) / (n_each + 1)
                    return means
            self._refuse("the seed alone does not decide an episode's first state")
        return None

    def _pieces(self, episodes: range, offset: int) -> list[range]:
        moved = range(episodes.start + offset, episodes.stop + offset)
        return [moved[k : k + self._piece_size] for k in range(0, len(moved), self._piece_size)]

    @contextmanager
    def _resetting(self) -> Iterator[None]:
        """Nobody asked for these resets, so the evaluation must not fail with one."""
        self._gatherer.finish_episode()
        try:
            yield
        except Exception as error:
            self._refuse(f"a further reset failed with {error!r:.200}")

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
        batch = range(self._task.least_batch)
        durations = []
        for _ in range(_N_TIMED):
            began = time.perf_counter()
            self._task.starts(batch)
            durations.append(time.perf_counter() - began)
        return min(durations) / len(batch)
