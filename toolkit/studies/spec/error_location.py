"""Errors that name their place in a study."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

_NUMBERED = ("learners", "networks", "plots", "changing")


@contextmanager
def errors_at(*place: str | int) -> Iterator[None]:
    """Put a place, such as ("learners", 0), before the message of any `ValueError`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "value_error":
            message = str(first["ctx"]["error"])
        elif first["type"] == "missing":
            message = "this key is needed, but is missing"
        else:
            is_table = first["type"] in ("model_type", "dict_type")
            wanted = "expected a table of keys" if is_table else first["msg"]
            message = f"{wanted.replace('Input should be', 'expected')}, got {first['input']!r:.80}"
        raise ValueError(_placed((*place, *first["loc"]), message)) from None
    except ValueError as error:
        kind = type(error) if type(error).__module__.startswith("marlpe") else ValueError
        raise kind(_placed(place, str(error))) from error


def _placed(place: tuple[str | int, ...], message: str) -> str:
    words: list[str] = []
    for part in place:
        if isinstance(part, str):
            words += [part] * bool(part)
        elif words and words[-1] in _NUMBERED:
            words[-1] += f" #{part + 1}"
    return ": ".join([*words, message])
