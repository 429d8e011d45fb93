"""Time limits: telling them from other ends, and running past them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from marlpe._core.quantity import limit_holders


def observed_limit(truncations: Counter[int], longest: int) -> int | None:
    """The length of the longest episode, if most truncated episodes had that length.

    `truncations` counts those by length. Environments also truncate for causes other than a time
    limit, such as leaving the bounds, but at no fixed step.
    """
    return longest if 2 * truncations[longest] > truncations.total() else None


class _Unreachable(int):
    """A limit that no count of steps reaches, but that keeps its value in arithmetic.

    Environments also divide by their limit, to scale rewards or a clock, and that must not change.
    """

    def __gt__(self, other: Any) -> bool:
        return True

    def __lt__(self, other: Any) -> bool:
        return False

    __ge__ = __ne__ = __gt__
    __le__ = __eq__ = __lt__
    __hash__ = int.__hash__


@contextmanager
def lifted(env: Any) -> Iterator[None]:
    """Lift every `max_cycles` and `TimeLimit` in the environment for a while."""
    limits = [(holder, name, getattr(holder, name)) for holder, name in limit_holders(env)]
    try:
        for holder, name, limit in limits:
            setattr(holder, name, _Unreachable(limit))
        yield
    finally:
        for holder, name, limit in limits:
            if isinstance(getattr(holder, name), _Unreachable):  # or else it has set a new one
                setattr(holder, name, limit)
