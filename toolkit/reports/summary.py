"""The figures of a report, as plain values."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import Estimate


class Summary(NamedTuple):
    """What text, figures and JSON show of a `Report`. Each field is its attribute of that name."""

    value: float
    values: Floats
    disagreement: float
    monte_carlo: Estimate
    exact: float | None
    episode_return: Estimate
    agent_returns: dict[Hashable, Estimate]
    explained_variance: float | None
    baseline_explained_variance: float | None
    warnings: list[str]
    agents: tuple[Hashable, ...]
    episodes: int
    steps: int
    settings: dict[str, Any]
    seed: int
    versions: dict[str, str]
    traffic: dict[str, int]
