"""The line of a study file that an error is about. tomllib keeps no positions."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

from marlpe.studies.spec.error_location import Fault, Place

# What may have to follow some of a file's lines, to close the values that go on in the next.
_ENDINGS = [
    quotes + "".join(brackets)
    for quotes in ("", '"""', "'''")
    for depth in range(5)
    for brackets in product("]}", repeat=depth)
]


def line_of(fault: Fault, text: str) -> int | None:
    """The line, from 1, of the key at the fault's place, or of one there that its message names."""
    place, value = _follow(fault.place, tomllib.loads(text))
    place += _named_key(value, fault.complaint)
    if not place:
        return None
    lines = text.split("\n")

    def is_within(n_lines: int) -> bool:
        found, _ = _follow(place, _parsed_start("\n".join(lines[:n_lines])))
        return found == place

    return bisect_left(range(len(lines)), True, key=is_within)


def _follow(place: Place, value: Any) -> tuple[Place, Any]:
    """The parts of a place that the settings have, and what is there."""
    found = []
    for part in place:
        is_key = isinstance(value, dict) and part in value
        is_index = isinstance(value, list) and part in range(len(value))
        if is_key or is_index:
            found.append(part)
            value = value[part]
    return tuple(found), value


def _named_key(table: Any, complaint: str) -> Place:
    """Of the keys in a table and its tables, the first that is quoted, or else the first named."""
    mentions = []
    for place in _keys(table):
        key = re.escape(str(place[-1]))
        for rank, pattern in enumerate((f"'{key}'", rf"(?<![\w-]){key}(?![\w-])")):
            if match := re.search(pattern, complaint):
                mentions.append((rank, match.start(), len(place), place))
    return min(mentions)[-1] if mentions else ()


def _keys(table: Any) -> Iterator[Place]:
    if isinstance(table, dict):
        for key, value in table.items():
            yield (key,)
            yield from ((key, *inner) for inner in _keys(value))


def _parsed_start(text: str) -> dict[str, Any]:
    for ending in _ENDINGS:
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"{text}\n{ending}")
    return {}
