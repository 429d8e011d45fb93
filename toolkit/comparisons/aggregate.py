"""`aggregate`: from a comparison on each task to figures over all tasks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats, as_finite
from marlpe.comparisons import bootstrap
from marlpe.comparisons.comparison import Comparison, mean_returns, runs_of
from marlpe.comparisons.latex import Cell, latex_table
from marlpe.estimators.base import Columns
from marlpe.estimators.intervals import Estimate
from marlpe.reports.tables import stacked
from marlpe.reports.text import describe_interval
from marlpe.text import counted, json_ready, table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_N_THRESHOLDS = 201
_ROUNDING = 1e-7  # relatively, of rewards in float32


def aggregate(
    comparisons: Mapping[str, Comparison],
    ranges: Mapping[str, tuple[float, float]] | None = None,
    *,
    team: str | Mapping[str, str] | None = None,
) -> "Aggregate":
    """Sum up the same policies' episode returns over several tasks.

    Args:
        comparisons: by task. Their policies come in lists, with one for each training seed.
        ranges: by task, the returns that score 0 and 1. By default its least and most of any run.
        team: whose return counts: in all tasks, or by task. By default that of all agents.
    """
    _check_comparisons(comparisons)
    given_ranges = _by_task("ranges", ranges or {}, comparisons)
    is_by_task = isinstance(team, Mapping)
    given_teams = _by_task("team", team, comparisons) if is_by_task else {}
    teams = {task: given_teams.get(task) if is_by_task else team for task in comparisons}
    used_ranges = {}
    for task, comparison in comparisons.items():
        try:
            used_ranges[task] = _checked_range(comparison, teams[task], given_ranges.get(task))
        except ValueError as error:
            raise ValueError(f"task {task!r}: {error}") from None
    return Aggregate(dict(comparisons), used_ranges, teams)


@dataclass(frozen=True, eq=False, repr=False)
class Aggregate:
    """What `aggregate` found. Intervals are over training seeds, within these tasks.

    Attributes:
        comparisons: by task.
        ranges: by task, the returns that score 0 and 1.
        teams: by task, whose return counts, or `None` for all agents.
    """

    comparisons: dict[str, Comparison]
    ranges: dict[str, tuple[float, float]]
    teams: dict[str, Any]

    @cached_property
    def scores(self) -> dict[str, Floats]:
        """By name, each run's normalised mean episode return: (seeds, tasks), as rliable takes."""
        low, high = np.transpose(list(self.ranges.values()))
        names = next(iter(self.comparisons.values())).reports
        return {name: (self._returns(name) - low) / (high - low) for name in names}

    @cached_property
    def iqm(self) -> dict[str, Estimate]:
        """By name, the mean of the middle half of its scores."""
        return {name: bootstrap.interquartile_mean(each) for name, each in self.scores.items()}

    @property
    def table(self) -> Columns:
        """The tables of all comparisons, after a column `task`."""
        return stacked(({"task": task}, each.table) for task, each in self.comparisons.items())

    def improvement(self, a: str, b: str) -> Estimate:
        """The chance that a run of `a` beats one of `b`, on one of the tasks at random."""
        for name in (a, b):
            checks.choice("the policy", name, self.scores)
        return bootstrap.chance_of_improvement(self.scores[a], self.scores[b])

    def plot(self) -> "Figure":
        """The interquartile means, the performance profiles, and the chances against the first."""
        from marlpe.comparisons.plots import aggregate_figure  # matplotlib is slow to load

        all_scores = np.concatenate(list(self.scores.values()))
        least = min(all_scores.min(), 0)
        most = max(all_scores.max(), 1)
        # From below the least, so that every profile starts at 1.
        thresholds = np.linspace(least - 0.02 * (most - least), most, _N_THRESHOLDS)
        profiles = [bootstrap.profile(each, thresholds) for each in self.scores.values()]
        return aggregate_figure(self.iqm, thresholds, profiles, self._improvements_on_first())

    def to_latex(self) -> str:
        """A `booktabs` table of each task's episode returns, and the interquartile means.

        In each task, those that are not clearly below the best are bold.
        """
        rows = {str(task): self._cells(task) for task in self.comparisons}
        summary = [Cell(each, is_bold=False) for each in self.iqm.values()]
        return latex_table(list(self.scores), rows, summary)

    def to_dict(self) -> dict[str, Any]:
        """The figures, ready for `json.dumps`."""
        improvements = [
            {"a": a, "b": b} | self.improvement(a, b)._asdict()
            for b, a in combinations(self.scores, 2)
        ]
        figures = {"ranges": self.ranges, "scores": self.scores, "iqm": self.iqm}
        return json_ready({"tasks": list(self.ranges)} | figures | {"improvements": improvements})

    def __repr__(self) -> str:
        first = next(iter(self.scores))
        chances = self._improvements_on_first()
        rows = [("policy", "interquartile mean", f"chance to beat {first}")]
        for name, iqm in self.iqm.items():
            chance = describe_interval(chances[name]) if name in chances else ""
            rows.append((name, describe_interval(iqm), chance))
        n_seeds, n_tasks = max(each.shape for each in self.scores.values())
        runs = f"{counted(n_tasks, 'task')} and {counted(n_seeds, 'training seed')}"
        return f"Normalised episode returns, over {runs}\n\n{table(rows)}"

    def _returns(self, name: str) -> Floats:
        tasks = self.comparisons.items()
        return np.transpose([mean_returns(each, name, self.teams[task]) for task, each in tasks])

    def _improvements_on_first(self) -> dict[str, Estimate]:
        first, *others = self.scores
        return {name: self.improvement(name, first) for name in others}

    def _cells(self, task: str) -> list[Cell]:
        comparison = self.comparisons[task]
        whose = {"team": self.teams[task], "discounted": False}
        returns = {name: comparison.score(name, **whose) for name in self.scores}
        best = max(returns, key=lambda name: returns[name].mean)
        return [
            Cell(each, is_bold=comparison.difference(name, best, **whose).high >= 0)
            for name, each in returns.items()
        ]


def _check_comparisons(comparisons: Any) -> None:
    are_named = isinstance(comparisons, Mapping) and len(comparisons) > 0
    if not are_named or not all(isinstance(each, Comparison) for each in comparisons.values()):
        raise ValueError(
            f"expected a dict with the result of compare for each task, got {comparisons!r:.80}"
        )
    counts = {
        task: {name: len(mean_returns(each, name, None)) for name in each.reports}
        for task, each in comparisons.items()
    }
    first, *others = counts
    for task in others:
        if counts[task] != counts[first]:
            raise ValueError(
                "all tasks need the same policies, with as many training seeds, but "
                f"{first!r} has {counts[first]!r:.200} and {task!r} has {counts[task]!r:.200}"
            )


def _by_task(name: str, given: Any, comparisons: Mapping[str, Comparison]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(f"{name} must be a dict by task, got {given!r:.80}")
    for task in given:
        if task not in comparisons:
            raise ValueError(f"{name} has {task!r}, but the tasks are {list(comparisons)!r:.200}")
    return given


def _checked_range(comparison: Comparison, team: Any, given: Any) -> tuple[float, float]:
    if team is None:
        for a, b in combinations(comparison.reports, 2):
            comparison.difference(a, b, discounted=False)  # refuses opposed teams
    returns = np.concatenate([mean_returns(comparison, name, team) for name in comparison.reports])
    if np.isnan(returns).any():
        raise ValueError("some episodes never end, so they have no return: set horizon")
    # Scaled from 0 to 1, mere rounding would look like a result.
    runs = [run for name in comparison.reports for run in runs_of(comparison, name, team)]
    largest = max(abs(each.mean) for run in runs for each in run.agent_returns.values())
    rounding = _ROUNDING * max(largest, np.abs(returns).max())
    if np.abs(returns).max() < rounding:
        raise ValueError("the agents' returns cancel: name the sides in teams, and pass team")
    if given is None and np.ptp(returns) <= rounding:
        raise ValueError(f"every run has the return {returns[0]:g}, so give its range in ranges")
    ends = as_finite("its range", (returns.min(), returns.max()) if given is None else given)
    if ends.shape != (2,) or ends[0] >= ends[1]:
        raise ValueError(f"its range must be (low, high), got {given!r:.80}")
    return float(ends[0]), float(ends[1])
