"""Changing the attributes of a user's object for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def overridden(holder: Any, **attributes: Any) -> Iterator[None]:
    """Give the object these attributes of its own, and on leaving those that it had, if any."""
    own = vars(holder)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            own.pop(name, None)
        own.update(before)
