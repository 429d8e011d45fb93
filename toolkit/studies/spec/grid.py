"""Lists of settings as grids, and the labels of their points."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Any

from marlpe._core import checks
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.settings import as_list
from marlpe.text import json_ready

MOST_RUNS = 10_000
_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")


def expand(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every way to take one entry from each list. The last key varies fastest."""
    axes = []
    for key, value in settings.items():
        with errors_at(key):
            axes.append(as_list(value))
    check_size(math.prod(map(len, axes)))
    return [dict(zip(settings, values, strict=True)) for values in product(*axes)]


def check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise ValueError(f"the grid has {runs:,} runs, and the limit is {MOST_RUNS:,}: split it")


def cell(value: Any) -> Any:
    """A setting as a table shows it: a number, a flag or text."""
    plain = json_ready(value)
    if isinstance(plain, dict):
        return " ".join(f"{key}={cell(item)}" for key, item in plain.items())
    if plain is None:
        return "none" if value is None else str(value)
    return str(plain) if isinstance(plain, list) else plain


def spelled(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def template(label: str | None, kind: str, grid: Mapping[str, Any], known: Collection[str]) -> str:
    """A label that tells the points of a grid apart, in which `{key}` stands for a setting."""
    if label is None:
        label, added = kind, list(grid)
    else:
        with errors_at("label"):
            told = [checks.choice("a {setting}", key, known) for key in _PLACEHOLDER.findall(label)]
        added = [key for key in grid if len(as_list(grid[key])) > 1 and key not in told]
    return ", ".join([label, *(f"{key} = {{{key}}}" for key in added)])


def fill(template: str, cells: Mapping[str, Any]) -> str:
    """A template with these settings put in. The others stay open."""
    return _PLACEHOLDER.sub(lambda found: spelled(cells.get(found[1], found[0])), template)


def require_distinct(what: str, labels: Iterable[Any]) -> None:
    seen = set()
    for each in labels:
        if each in seen:
            raise ValueError(f"two {what} are both {each!r}: drop one, or name them apart")
        seen.add(each)
