"""Checks of scalar arguments. Each returns the value as a plain Python one."""

import difflib
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

VIEWS = ("shared", "own")


def integer(name: str, value: Any, least: int = 1, most: int = 2**62) -> int:
    """A whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, got {value!r:.80}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, got {format(int(value), ','):.80}")
    return int(value)


def number(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """A finite number from `low` to `high`, both included."""
    if not (_is_finite(value) and low <= value <= high):
        wanted = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise ValueError(f"{name} must be a number {wanted}, got {value!r:.80}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    if not (_is_finite(value) and value > 0):
        raise ValueError(f"{name} must be a positive number, got {value!r:.80}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """True or false."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, got {value!r:.80}")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of `options`. The message for anything else offers the nearest spelling."""
    if isinstance(value, str) and value in options:
        return value
    nearest = difflib.get_close_matches(str(value)[:200], options, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"{name} must be one of {', '.join(options)}; got {value!r:.80}.{hint}")


def _is_finite(value: Any) -> bool:
    try:
        return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    except OverflowError:  # a whole number beyond any float
        return False
