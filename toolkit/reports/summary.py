"""The figures of a report, as plain values."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import Estimate


class Summary(NamedTuple):
    """What text, figures and JSON show of a `Report`. Each field is its attribute of that name."""

    episode_return: Estimate
    monte_carlo: Estimate
    estimate: dict[str, Estimate]  # by the name of the plain one, as are the episodes saved
    episodes_saved: dict[str, int]
    agent_returns: dict[Hashable, Estimate]
    win_rate: Estimate | None
    draw_rate: Estimate | None
    episode_length: Estimate
    info: dict[str, Estimate]
    value: float | None
    values: Floats
    disagreement: float | None
    faulty: tuple[Hashable, ...]
    exact: float | None
    explained_variance: float | None
    baseline_explained_variance: float | None
    traffic: dict[str, int]
    warnings: list[str]
    agents: tuple[Hashable, ...]
    episodes: int
    steps: int
    settings: dict[str, Any]
    seed: int
    versions: dict[str, str]
    teams: dict[str, "Summary"]
