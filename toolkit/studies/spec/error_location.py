"""Errors that name their place in a study, as in "learners #2: tune: the list is empty"."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

_NUMBERED = ("learners", "networks", "plots", "changing")


@contextmanager
def errors_at(*place: str | int) -> Iterator[None]:
    """Put a place, such as ("learners", 0), before the message of any `ValueError`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(_with_place((*place, *first["loc"]), _reworded(first))) from None
    except ValueError as error:
        kind = type(error) if type(error).__module__.startswith("marlpe") else ValueError
        raise kind(_with_place(place, str(error))) from error


def _reworded(complaint: Mapping[str, Any]) -> str:
    """One of pydantic's errors, in the words of our own."""
    if complaint["type"] == "value_error":
        return str(complaint["ctx"]["error"])
    if complaint["type"] == "missing":
        return "this key is needed, but is missing"
    is_table = complaint["type"] in ("model_type", "dict_type")
    wanted = "expected a table of keys" if is_table else complaint["msg"]
    return f"{wanted.replace('Input should be', 'expected')}, got {complaint['input']!r:.80}"


def _with_place(place: tuple[str | int, ...], message: str) -> str:
    keys: list[str] = []
    for part in place:
        if isinstance(part, str):
            keys.append(part)
        elif keys and keys[-1] in _NUMBERED:
            keys[-1] += f" #{part + 1}"
    return ": ".join([*filter(None, keys), message])
