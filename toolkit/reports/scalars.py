"""A report's figures as a flat dict, for the logger of a training loop."""

import math
from typing import Any

from marlpe.estimators.intervals import Estimate
from marlpe.reports.summary import Summary

_OF_A_TEAM = (
    "episode_return",
    "monte_carlo",
    "win_rate",
    "draw_rate",
    "value",
    "disagreement",
    "explained_variance",
)
_OF_THE_RUN = ("episode_length", "episodes", "steps")
_MOST_AGENTS = 100  # with a curve each


def as_scalars(summary: Summary) -> dict[str, float]:
    """Names are paths, such as "teams/red/win_rate". An interval adds "_low" and "_high"."""
    figures = _of_a_team(summary) | {name: getattr(summary, name) for name in _OF_THE_RUN}
    figures |= {f"info/{key}": each for key, each in summary.info.items()}
    if len(summary.teams) > 1:
        for team, of_team in summary.teams.items():
            figures |= {f"teams/{team}/{name}": each for name, each in _of_a_team(of_team).items()}
    if 1 < len(summary.agents) <= _MOST_AGENTS:
        returns = summary.agent_returns.items()
        figures |= {f"agents/{agent}/episode_return": each.mean for agent, each in returns}

    numbers: dict[str, Any] = {}
    for name, figure in figures.items():
        if isinstance(figure, Estimate):
            numbers |= {name: figure.mean, f"{name}_low": figure.low, f"{name}_high": figure.high}
        elif figure is not None:
            numbers[name] = figure
    return {name: float(value) for name, value in numbers.items() if math.isfinite(value)}


def _of_a_team(summary: Summary) -> dict[str, Any]:
    figures = {name: getattr(summary, name) for name in _OF_A_TEAM}
    return figures | {f"estimate/{name}": each for name, each in summary.estimate.items()}
