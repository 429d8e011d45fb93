"""Helpers for text on a terminal, and for JSON."""

import math
from collections.abc import Sequence
from typing import Any

_HARMLESS = "\xa0\u2009\u202f\u3000\u200c\u200d"  # spaces and joiners of ordinary writing


def printable(text: object) -> str:
    """Users' text, with anything that a terminal would act on spelled out."""
    return "".join(c if c.isprintable() or c in _HARMLESS else repr(c)[1:-1] for c in str(text))


def number(value: float) -> str:
    """Five significant digits."""
    return f"{value + 0.0:.5g}"  # adding 0 turns -0 into 0


def counted(n: int, noun: str) -> str:
    """Such as "1 step" and "1,000 steps"."""
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def table(rows: Sequence[Sequence[object]]) -> str:
    """Indented columns, aligned on the left."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)) for row in cells)
    return "\n".join(f"  {line}".rstrip() for line in lines)


def json_ready(value: Any) -> Any:
    """Plain dicts, lists and numbers. JSON has no infinity or NaN, so those become `None`."""
    if hasattr(value, "_asdict"):  # a named tuple
        value = value._asdict()
    elif hasattr(value, "tolist"):  # an array, or one of NumPy's numbers
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else name_of(value)


def name_of(thing: Any) -> str:
    """A short description that holds no memory address, so that equal runs give equal reports."""
    if isinstance(thing, str):
        return thing
    if hasattr(thing, "func"):  # functools.partial
        return name_of(thing.func)
    if type(thing).__module__ == "marlpe.critics.rules.schedules":  # its repr gives its settings
        return repr(thing)
    return str(getattr(thing, "__name__", type(thing).__name__))
