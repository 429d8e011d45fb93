"""The result of a comparison."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from marlpe._core import checks, storage
from marlpe._core.arrays import Floats
from marlpe.comparisons.contrasts import Runs, contrast, unpaired_contrast
from marlpe.comparisons.standings import Standing, Standings
from marlpe.comparisons.text import comparison_text
from marlpe.estimators.base import RETURN_COLUMNS, Columns, info_column
from marlpe.estimators.intervals import ALPHA, Estimate, clipped, half_width
from marlpe.reports.report import Report, column_mean, report_from_tree, report_to_tree
from marlpe.reports.tables import stacked
from marlpe.reports.text import describe_interval, describe_return
from marlpe.text import json_ready

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROUNDING = 1e-6  # relatively, of a sum of rewards in float32


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The reports of several policies, whose k-th episodes all had the same seed.

    Attributes:
        reports: by name. A list of policies, one for each training seed, has a list of reports.
    """

    reports: dict[str, Any]

    @cached_property
    def teams(self) -> tuple[str, ...]:
        """The names of the teams."""
        first, *others = (tuple(run.teams) for run in self._all_runs())
        return first if all(teams == first for teams in others) else ()

    @property
    def table(self) -> Columns:
        """The tables of all reports, after the columns `policy` and `training_seed`."""
        return stacked(
            ({"policy": name, "training_seed": place}, report.table)
            for name in self.reports
            for place, report in enumerate(self._runs(name))
        )

    def score(self, name: str, *, team: str | None = None, discounted: bool = True) -> Estimate:
        """A policy's mean return. That of a list has an interval over its training seeds."""
        runs = self._column(name, team, RETURN_COLUMNS[discounted])
        if runs.vary:
            return contrast(runs, None, ALPHA)
        (report,) = self._runs(name, team)
        return report.estimate(discounted)

    def difference(
        self, a: str, b: str, *, team: str | None = None, discounted: bool = True
    ) -> Estimate:
        """The return under policy `a` minus that under `b`, paired episode by episode.

        The intervals of all pairs hold together at 95%, by Bonferroni's correction.

        Args:
            team: whose return. Left out it is that of all agents, and is refused where one team
                gains and another loses, as always in a zero-sum game.
        """
        if team is None and self._are_opposed(a, b, discounted):
            changes = (
                f"{each!r} {describe_interval(self._difference(a, b, each, discounted))}"
                for each in self.teams
            )
            raise ValueError(
                f"from {b!r} to {a!r} the teams move in opposite directions, so the mean over all "
                f"agents would mislead: pass team. In {'discounted' if discounted else 'episode'} "
                f"return, the differences are {'; '.join(changes)}"
            )
        return self._difference(a, b, team, discounted)

    def to_dict(self) -> dict[str, Any]:
        """Each report's dict, each policy's scores, and the differences of all pairs."""
        reports = {
            name: [run.to_dict() for run in each] if isinstance(each, list) else each.to_dict()
            for name, each in self.reports.items()
        }
        pairs = combinations(self.reports, 2)
        return {
            "reports": reports,
            "scores": {name: self._scores_as_dict(name) for name in self.reports},
            "differences": [self._differences_as_dict(later, earlier) for earlier, later in pairs],
        }

    def plot(self) -> "Figure":
        """For each team, the policies' episode returns and their differences from the first."""
        from marlpe.comparisons.plots import comparison_figure  # matplotlib is slow to load

        return comparison_figure(self._standings())

    def save(self, path: storage.FilePath) -> None:
        """Write all its reports to one `.npz` file."""
        policies = [
            (
                name,
                isinstance(self.reports[name], list),
                list(map(report_to_tree, self._runs(name))),
            )
            for name in self.reports
        ]
        storage.write(path, "comparison", {"policies": policies})

    @classmethod
    def load(cls, path: storage.FilePath, features: Any = None, **callables: Any) -> Self:
        """Read a saved comparison. The arguments are those of `Report.load`."""
        reports: dict[str, Any] = {}
        with storage.read(path, "comparison") as tree:
            for name, is_list, trees in tree["policies"]:
                runs = [report_from_tree(each, features, callables) for each in trees]
                reports[name] = runs if is_list else runs[0]
        return cls(reports)

    def __repr__(self) -> str:
        warnings = {
            name: [warning for run in self._runs(name) for warning in run.warnings]
            for name in self.reports
        }
        return comparison_text(self._standings(), warnings)

    def _runs(self, name: str, team: str | None = None) -> list[Report]:
        return runs_of(self, name, team)

    def _all_runs(self) -> list[Report]:
        return [run for name in self.reports for run in self._runs(name)]

    def _column(self, name: str, team: str | None, column: str) -> Runs:
        runs = self._runs(name, team)
        return Runs(
            [run.table[column].astype(float) for run in runs],
            vary=isinstance(self.reports[name], list),
            luck=[run.luck.get(column, 0.0) for run in runs],
        )

    def _difference(self, a: str, b: str, team: str | None, discounted: bool) -> Estimate:
        plus, minus = (self._column(name, team, RETURN_COLUMNS[discounted]) for name in (a, b))
        alpha = ALPHA / math.comb(len(self.reports), 2)
        paired = contrast(plus, minus, alpha)
        if not self._runs(a)[0].settings.get("precision"):
            return paired
        # A steady policy stops early, and leaves most episodes of the other without a pair.
        return min(paired, unpaired_contrast(plus, minus, alpha), key=half_width)

    def _mean(self, name: str, team: str | None, column: str) -> Estimate | None:
        """That of a column which is no return, if all of a policy's runs have it."""
        tables = [run.table for run in self._runs(name, team)]
        if not all(column in table for table in tables):
            return None
        columns = [table[column] for table in tables]
        if not isinstance(self.reports[name], list):
            return column_mean(columns[0])
        known = [each[~np.isnan(each)].astype(float) for each in columns]
        result = contrast(Runs(known, vary=True), None, ALPHA)
        are_flags = all(each.dtype.kind == "b" for each in columns)
        return clipped(result, 0.0, 1.0) if are_flags else result

    def _info(self, name: str) -> dict[str, Any]:
        return {key: self._mean(name, None, info_column(key)) for key in self._info_keys}

    @cached_property
    def _info_keys(self) -> list[str]:
        """Those that hold numbers in every run."""
        first, *others = (run.info for run in self._all_runs())
        return [key for key in first if all(key in info for info in others)]

    @cached_property
    def _is_constant_sum(self) -> bool:
        """Whether the teams' returns vary, and yet that of all agents is always the same."""

        def spread(team: str | None, column: str) -> float:
            runs = (run for name in self.reports for run in self._runs(name, team))
            return float(np.ptp(np.concatenate([run.table[column] for run in runs])))

        # Either will do: discounting makes a constant sum vary, and the other may be unknown.
        return any(
            spread(None, column) < _ROUNDING * spread(team, column)
            for column in RETURN_COLUMNS.values()
            for team in self.teams
        )

    def _are_opposed(self, a: str, b: str, discounted: bool) -> bool:
        """Whether some team's return clearly moves and another's the other way, or else must."""
        if len(self.teams) < 2:
            return False
        if self._is_constant_sum:
            return True
        means, lows, highs = np.transpose(
            [self._difference(a, b, team, discounted) for team in self.teams]
        )
        return bool((lows.max() > 0 > means.min()) or (highs.min() < 0 < means.max()))

    def _scores_as_dict(self, name: str) -> dict[str, Any]:
        def scores(team: str | None) -> dict[str, Estimate]:
            return {
                "episode_return": self.score(name, team=team, discounted=False),
                "monte_carlo": self.score(name, team=team),
            }

        def rates(team: str) -> dict[str, Estimate | None]:
            return {f"{column}_rate": self._mean(name, team, column) for column in ("win", "draw")}

        teams = {team: scores(team) | rates(team) for team in self.teams}
        return json_ready(scores(None) | {"info": self._info(name), "teams": teams})

    def _differences_as_dict(self, a: str, b: str) -> dict[str, Any]:
        """The discounted difference at the top level, with `None` where it would be refused."""

        def difference(team: str | None, discounted: bool) -> Estimate:
            if team is None and self._are_opposed(a, b, discounted):
                return Estimate(math.nan, math.nan, math.nan)
            return self._difference(a, b, team, discounted)

        def both(team: str | None) -> dict[str, Any]:
            return difference(team, True)._asdict() | {"episode_return": difference(team, False)}

        teams = {team: both(team) for team in self.teams}
        return json_ready({"a": a, "b": b} | both(None) | {"teams": teams})

    def _standings(self) -> Standings:
        runs = self._all_runs()
        settings = runs[0].settings
        discounted = any(np.isnan(run.episode_returns).any() for run in runs)
        teams = self.teams if self._have_rivals() else (None,)
        by_team = {
            team: [self._standing(name, team, discounted) for name in self.reports]
            for team in teams
        }
        return Standings(
            settings,
            quantity="discounted return" if discounted else describe_return(settings),
            by_team=by_team,
            info={name: self._info(name) for name in self.reports},
            episodes=[run.episodes for run in runs],
        )

    def _have_rivals(self) -> bool:
        """Whether there are several teams, which do not always earn the same."""
        return any(
            not np.allclose(run.teams[one].returns, run.teams[other].returns, rtol=1e-9, atol=0)
            for run in self._all_runs()
            for one, other in pairwise(self.teams)
        )

    def _standing(self, name: str, team: str | None, discounted: bool) -> Standing:
        first = next(iter(self.reports))
        returns = self._column(name, team, RETURN_COLUMNS[discounted])
        win_rate = self._mean(name, team, "win")
        return Standing(
            name,
            score=self.score(name, team=team, discounted=discounted),
            difference=None if name == first else self._difference(name, first, team, discounted),
            discounted=None if discounted else self.score(name, team=team).mean,
            win_rate=None if win_rate is None else win_rate.mean,
            by_training_seed=returns.means if returns.vary else None,
        )


def runs_of(comparison: Comparison, name: str, team: str | None) -> list[Report]:
    """A policy's reports, one for each training seed: those of this team, or of all agents."""
    reports = comparison.reports[checks.choice("the policy", name, comparison.reports)]
    runs = reports if isinstance(reports, list) else [reports]
    if team is None:
        return runs
    checks.choice("team", team, comparison.teams)
    return [run.teams[team] for run in runs]


def mean_returns(comparison: Comparison, name: str, team: str | None) -> Floats:
    """A policy's mean episode return, for each training seed."""
    return np.array([run.episode_returns.mean() for run in runs_of(comparison, name, team)])
