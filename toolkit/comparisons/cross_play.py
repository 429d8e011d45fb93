"""The result of playing each policy of a team against each of the other teams'."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from marlpe._core import checks, storage
from marlpe._core.arrays import Floats
from marlpe._core.labels import role_of
from marlpe.comparisons.text import warnings_text
from marlpe.estimators.base import Columns
from marlpe.reports.report import Report, report_from_tree, report_to_tree
from marlpe.reports.tables import stacked
from marlpe.reports.text import describe_quantity, describe_return
from marlpe.text import json_ready, number, printable, table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class CrossPlay:
    """A report for every pairing of the teams' policies, all on the same seeds.

    Attributes:
        policies: for each team, the names of its policies.
        reports: by a tuple of those names, one for each team. The last team's changes fastest.
    """

    policies: dict[Hashable, tuple[str, ...]]
    reports: dict[tuple[str, ...], Report]

    @property
    def table(self) -> Columns:
        """The tables of all reports, after a column `<team>_policy` for each team."""
        columns = [f"{team}_policy" for team in self.policies]
        return stacked(
            (dict(zip(columns, pairing, strict=True)), report.table)
            for pairing, report in self.reports.items()
        )

    def matrix(self, team: Hashable | None = None) -> Floats:
        """A team's mean episode return, or that of all agents, with an axis for each team."""
        means = [_mean_return(report, team) for report in self.reports.values()]
        return np.reshape(means, [len(names) for names in self.policies.values()])

    def to_dict(self) -> dict[str, Any]:
        """The names of the policies, each team's matrix, and each pairing's report."""
        return {
            "policies": {str(team): list(names) for team, names in self.policies.items()},
            "matrices": json_ready({team: self.matrix(team) for team in self.policies}),
            "reports": [
                {"pairing": list(pairing)} | report.to_dict()
                for pairing, report in self.reports.items()
            ],
        }

    def plot(self) -> "Figure":
        """A heat map of each team's matrix. The last team's policies are the columns."""
        from marlpe.comparisons.plots import cross_play_figure  # matplotlib is slow to load

        return cross_play_figure(self._settings, self._matrices(), *self._axes())

    def save(self, path: storage.FilePath) -> None:
        """Write all its reports to one `.npz` file."""
        policies = [(storage.storable_label(team), names) for team, names in self.policies.items()]
        reports = [(pairing, report_to_tree(report)) for pairing, report in self.reports.items()]
        storage.write(path, "cross-play", {"policies": policies, "reports": reports})

    @classmethod
    def load(cls, path: storage.FilePath, features: Any = None, **callables: Any) -> Self:
        """Read a saved cross-play. The arguments are those of `Report.load`."""
        with storage.read(path, "cross-play") as tree:
            reports = {
                pairing: report_from_tree(each, features, callables)
                for pairing, each in tree["reports"]
            }
            return cls(dict(tree["policies"]), reports)

    def __repr__(self) -> str:
        settings = self._settings
        (row_teams, rows), (column_team, columns) = self._axes()
        parts = [printable(f"{settings['env']}: {describe_quantity(settings)}")]
        for whose, matrix in self._matrices().items():
            title = f"The {describe_return(settings)} of {whose}"
            lines = [[name, *map(number, row)] for name, row in zip(rows, matrix, strict=True)]
            grid = table([[f"{row_teams} \\ {column_team}", *columns], *lines])
            parts.append(f"{printable(title)}\n{grid}")
        warnings = {" v ".join(names): report.warnings for names, report in self.reports.items()}
        if np.isnan(self.matrix()).any():
            parts.append("nan: unknown, since some episodes never end. Set horizon.")
        return "\n\n".join([*parts, *warnings_text(warnings)])

    @property
    def _settings(self) -> dict[str, Any]:
        return next(iter(self.reports.values())).settings

    def _matrices(self) -> dict[str, Floats]:
        """As (rows, columns), by whose they are. Teams that always earn the same share one."""
        matrices = {f"team {team}": self.matrix(team) for team in self.policies}
        first = next(iter(matrices.values()))
        if all(np.allclose(matrix, first, rtol=1e-9, atol=0) for matrix in matrices.values()):
            matrices = {"every team": first}
        return {whose: matrix.reshape(-1, first.shape[-1]) for whose, matrix in matrices.items()}

    def _axes(self) -> tuple[tuple[str, list[str]], tuple[str, list[str]]]:
        """The title and the labels of the rows, and those of the columns."""
        *row_teams, column_team = self.policies
        rows = dict.fromkeys(pairing[:-1] for pairing in self.reports)
        return (
            (", ".join(map(str, row_teams)), [", ".join(names) for names in rows]),
            (str(column_team), list(self.policies[column_team])),
        )


def _mean_return(report: Report, key: Any) -> float:
    """That of whatever a policy can be given for: an agent, a team, or the agents of one role."""
    if key is None:
        return _team_mean(report)
    by_agent = {agent: each.mean for agent, each in report.agent_returns.items()}
    if report.settings.get("precision"):
        alone = (team for team in report.teams.values() if len(team.agents) == 1)
        by_agent |= {team.agents[0]: _team_mean(team) for team in alone}
    if key in by_agent:
        return by_agent[key]
    if key in report.teams:
        return _team_mean(report.teams[key])
    by_text = {str(agent): mean for agent, mean in by_agent.items()}
    if key in by_text:
        return by_text[key]
    checks.choice("team", key, dict.fromkeys([*report.teams, *map(role_of, by_agent)]))
    of_role = [mean for agent, mean in by_agent.items() if role_of(agent) == key]
    return sum(of_role) / (1 if report.settings["team_reward"] == "sum" else len(of_role))


def _team_mean(report: Report) -> float:
    """A run for a precision stops once its `estimate` has that, which the plain mean may lack."""
    has_precision = report.settings.get("precision")
    return (report.estimate(discounted=False) if has_precision else report.episode_return).mean
