"""The one way in which a call that fails is taken back."""

from types import TracebackType
from typing import Any

from numpy.typing import NDArray

from marlpe.critics.messaging.channel import Channel


class Transaction:
    """The `with` block around each call that changes a critic. If it raises, nothing has changed.

    Code in the block changes arrays in place, and first passes them to `save`. The channel's
    traffic and what its stages hold are saved for it. Where agents are in several processes, the
    block raises in all of them or in none.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._traffic = channel.tally.counts
        self._saved: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def save(self, *arrays: NDArray[Any]) -> None:
        """Note what these arrays hold now."""
        for array in arrays:
            self._saved.append((array, array.copy()))

    def __enter__(self) -> None:
        self._traffic = self._channel.tally.counts
        if self._channel.held:
            self.save(*self._channel.held.values())

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        has_failed = True
        try:
            self._channel.placement.end_call(error)
            has_failed = error is not None
        finally:
            if has_failed:
                self._roll_back()
            self._saved.clear()

    def _roll_back(self) -> None:
        self._channel.tally.move_to(self._traffic)
        for array, before in reversed(self._saved):
            array[...] = before
