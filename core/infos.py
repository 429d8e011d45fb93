"""The values that are kept of an environment's `info`: flags, numbers and text."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import as_array

Value = bool | float | str
# What one step told, by key. `None` marks a key that came in the episode, but was not kept.
Told = dict[str, Value | None]

SUCCESS = "is_success"  # an evaluation keeps it unasked

_MOST_LISTED = 30


def as_keys(info: Any) -> tuple[str, ...]:
    """The argument `info`, checked: one key or several."""
    if info is None:
        return ()
    is_several = isinstance(info, Iterable) and not isinstance(info, str)
    keys = list(info) if is_several else [info]
    if not all(isinstance(key, str) for key in keys):
        raise ValueError(f"info must list keys as text, such as ['battle_won'], got {info!r:.80}")
    return tuple(dict.fromkeys(map(str, keys)))


def as_value(key: str, given: Any) -> Value | None:
    """An entry of `info` as a plain value. `None`, NaN and empty text mean that there is none."""
    if isinstance(given, str):
        return str(given) or None
    if given is None or type(given) is bool:
        return given
    if type(given) is not float:
        given = _one_number(key, given)
    return None if math.isnan(given) else given


def _one_number(key: str, given: Any) -> bool | float:
    try:
        number = as_array(key, given).item()
    except ValueError:
        raise ValueError(
            f"info[{key!r}] is {given!r:.100}, but only a number, a flag or text can be kept: "
            "let a wrapper put what you need under a key of its own"
        ) from None
    return number if isinstance(number, bool) else float(number)


def is_text(key: str, values: Iterable[Value | None]) -> bool:
    """Whether these values of one key are text. A mixture with numbers is refused."""
    samples = {isinstance(value, str): value for value in values if value is not None}
    if len(samples) > 1:
        raise ValueError(
            f"info[{key!r}] is both text, {samples[True]!r:.80}, and a number, {samples[False]}: "
            "let a wrapper give it one form"
        )
    return True in samples


def as_column(key: str, values: Sequence[Value | None]) -> NDArray[Any]:
    """Flags if all are; text, which is empty where a value is missing; or floats with NaN there."""
    if is_text(key, values):
        return np.array([value or "" for value in values], str)
    are_flags = all(isinstance(value, bool) for value in values)
    return np.array(values, bool if are_flags and values else float)


def checked_columns(info: Any, n_steps: int) -> dict[str, NDArray[Any]]:
    """A log's `info`, as arrays of numbers, flags or text."""
    if not (isinstance(info, Mapping) and all(isinstance(key, str) for key in info)):
        raise ValueError(f"a log's info must be a dict of (T,) arrays by name, got {info!r:.80}")
    columns = {key: _as_array_of_values(key, given) for key, given in info.items()}
    for key, column in columns.items():
        if column.shape != (n_steps,):
            raise ValueError(
                f"the log's info[{key!r}] has shape {column.shape}: expected ({n_steps},)"
            )
    return columns


def _as_array_of_values(key: str, given: Any) -> NDArray[Any]:
    if isinstance(given, np.ndarray) and given.dtype.kind == "U":
        return given
    holds_objects = getattr(getattr(given, "dtype", None), "kind", "") == "O"  # as pandas has text
    if holds_objects or isinstance(given, list | tuple):
        return as_column(key, [as_value(key, each) for each in given])
    return as_array(f"info[{key!r}]", given)


def has_value(column: NDArray[Any]) -> NDArray[np.bool_]:
    """Where a column is neither NaN nor empty text."""
    return column != "" if column.dtype.kind == "U" else ~np.isnan(column)


def never_came(key: str, others: Collection[str], where: str) -> ValueError:
    """The error for a key that was asked for. `where` names the steps that were looked at."""
    if key in others:
        return ValueError(f"info[{key!r}] never had a value in {where}: leave it out of info")
    if not others:
        return ValueError(f"the key {key!r} is not in the info of {where}, which is empty")
    names = sorted(others)
    listed = ", ".join(map(repr, names[:_MOST_LISTED]))
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    nearest = difflib.get_close_matches(key, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return ValueError(
        f"the key {key!r} is not in the info of {where}, which has {listed}{more}.{hint}"
    )
