"""The one way in which a call that fails is taken back."""

from collections.abc import Callable
from types import TracebackType
from typing import Any

from numpy.typing import NDArray

from marlpe.critics.messaging.channel import Channel

Save = Callable[[NDArray[Any]], None]
"""Notes what an array holds now. Code that changes an array in place first passes it to this."""


class Transaction:
    """The `with` block around one call that changes a critic. If it raises, nothing has changed.

    The block gets a `Save` for the critic's arrays. The channel's traffic and what its stages hold
    are saved for it. Where agents are in several processes, it raises in all of them or in none.
    """

    __slots__ = "_channel", "_saved", "_traffic"

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._traffic = channel.tally.counts
        self._saved: list[tuple[NDArray[Any], Any, NDArray[Any]]] = []
        if channel.held:
            channel.begin_call(self._save_part)

    def __enter__(self) -> Save:
        return self._save

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        has_failed = True
        try:
            self._channel.placement.end_call(error)
            has_failed = error is not None
        finally:
            if has_failed:
                self._channel.tally.move_to(self._traffic)
                for array, part, before in reversed(self._saved):
                    array[part] = before

    def _save(self, array: NDArray[Any]) -> None:
        self._saved.append((array, ..., array.copy()))

    def _save_part(self, array: NDArray[Any], part: Any) -> None:
        self._saved.append((array, part, array[part].copy()))
