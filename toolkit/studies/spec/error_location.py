"""Errors that name their place in a study, as in "learners #2: tune: the list is empty"."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import ValidationError

_NUMBERED = ("learners", "networks", "plots", "changing")

Place = tuple[str | int, ...]


class Fault(NamedTuple):
    """An error's place among the settings, and its message without that."""

    place: Place
    complaint: str


@contextmanager
def errors_at(*place: str | int) -> Iterator[None]:
    """Put a place, such as ("learners", 0), before the message of any `ValueError`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        fault = Fault((*place, *first["loc"]), _reworded(first))
        raise _error(ValueError, _with_place(*fault), fault) from None
    except ValueError as error:
        kind = type(error) if type(error).__module__.startswith("marlpe") else ValueError
        inner = fault_of(error) or Fault((), str(error))
        fault = Fault((*place, *inner.place), inner.complaint)
        raise _error(kind, _with_place(place, str(error)), fault) from error


def fault_of(error: ValueError) -> Fault | None:
    """`None` unless the error has passed `errors_at`."""
    return getattr(error, "study_fault", None)


def _error(kind: type[ValueError], message: str, fault: Fault) -> ValueError:
    error = kind(message)
    vars(error)["study_fault"] = fault
    return error


def _reworded(complaint: Mapping[str, Any]) -> str:
    """One of pydantic's errors, in the words of our own."""
    if complaint["type"] == "value_error":
        return str(complaint["ctx"]["error"])
    if complaint["type"] == "missing":
        return "this key is needed, but is missing"
    is_table = complaint["type"] in ("model_type", "dict_type")
    wanted = "expected a table of keys" if is_table else complaint["msg"]
    return f"{wanted.replace('Input should be', 'expected')}, got {complaint['input']!r:.80}"


def _with_place(place: Place, message: str) -> str:
    keys: list[str] = []
    for part in place:
        if isinstance(part, str):
            keys.append(part)
        elif keys and keys[-1] in _NUMBERED:
            keys[-1] += f" #{part + 1}"
    return ": ".join([*filter(None, keys), message])
