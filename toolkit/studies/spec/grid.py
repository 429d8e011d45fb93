"""Settings with lists among them, which stand for a run for each entry."""

import math
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.settings import as_list

MOST_RUNS = 10_000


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


def require_distinct(what: str, labels: Iterable[str]) -> None:
    seen = set()
    for label in labels:
        if label in seen:
            raise ValueError(f"two {what} are both {label!r}: drop one, or name them apart")
        seen.add(label)
