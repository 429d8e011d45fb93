"""Which runs a figure shows, in which panel and on which line."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from marlpe._core import checks
from marlpe.studies.output.runs import StudyRun, column_names, select_runs
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.labels import as_text, fill
from marlpe.studies.spec.settings import TRAFFIC, Plot

PROGRESS = ("samples", *TRAFFIC)  # these grow during a run. Any other x is a setting
_MOST_PANELS = 60
_MOST_LINES = 60


class Arrangement(NamedTuple):
    """A figure has a panel for each heading, metric and x. Those of one x have the same lines."""

    by_heading: dict[str, list[StudyRun]]
    by_x: dict[str, dict[str, list[StudyRun]]]  # each line's runs, by its label in the legend
    metrics: list[str]

    @property
    def by_line(self) -> dict[str, list[StudyRun]]:
        """The lines of all panels."""
        return {label: runs for lines in self.by_x.values() for label, runs in lines.items()}


def arrange(all_runs: list[StudyRun], measured: list[str], plot: Plot) -> Arrangement:
    """Check a plot against a study's runs and metrics, and sort the runs. It needs no trials."""
    with errors_at("only"):
        runs = select_runs(all_runs, plot.only)
        if not runs:
            raise ValueError("no run has all of these values")
    metrics = [checks.choice("y", y, measured) for y in plot.y or measured[:1]]
    names = column_names(all_runs)
    numeric = [name for name in names if any(run.has_number(name) for run in runs)]
    for x in plot.x:
        checks.choice("x", x, [*PROGRESS, *numeric])
    for axis in plot.limits:
        checks.choice("a key of limits", axis, [*plot.x, *metrics])
    runs = [run for run in runs if any(_has_axis(run, x) for x in plot.x)]

    by_heading = {"": runs}
    if plot.panels is not None:
        present = [name for name in names if any(name in run.columns for run in runs)]
        by_heading = _by_heading(runs, checks.choice("panels", plot.panels, present))
    by_x = {x: _by_line([run for run in runs if _has_axis(run, x)], x, plot) for x in plot.x}
    arrangement = Arrangement(by_heading, by_x, metrics)
    n_panels = len(by_heading) * len(plot.x) * len(metrics)
    if n_panels > _MOST_PANELS or len(arrangement.by_line) > _MOST_LINES:
        raise ValueError(
            f"a figure holds up to {_MOST_PANELS} panels and {_MOST_LINES} lines: give plots that "
            "choose fewer runs with `only`, or set plots = []"
        )
    return arrangement


def without_prefix(column: str) -> str:
    return column.removeprefix("env_").removeprefix("network_")


def _has_axis(run: StudyRun, x: str) -> bool:
    return x in PROGRESS or run.has_number(x)


def _by_heading(runs: list[StudyRun], column: str) -> dict[str, list[StudyRun]]:
    """The runs for each value of a column. Those that lack it go under every heading."""
    values = dict.fromkeys(run.columns[column] for run in runs if column in run.columns)
    return {
        _phrase(column, value): [run for run in runs if run.columns.get(column, value) == value]
        for value in values
    }


def _by_line(runs: list[StudyRun], x: str, plot: Plot) -> dict[str, list[StudyRun]]:
    """Runs share a line if they differ only in what an axis or a heading shows, or tuning chose."""
    on_axes = {x} - set(PROGRESS)
    shown = {*on_axes, plot.panels or ""} - {"", "learner", "critic"}
    if plot.panels == "network":
        shown |= {name for name in column_names(runs) if name.startswith("network")}

    by_label = defaultdict(list)
    places = _differences([_network_and_task(run, shown) for run in runs])
    for run, phrases in zip(runs, places, strict=True):
        tuned = dict.fromkeys(run.tuned, "tuned") if on_axes else {}  # they vary along the line
        learner = _label(run, "learner", shown, tuned) or run.columns["critic"]
        by_label[", ".join([learner, *phrases])].append(run)

    # The user's labels need not hold all that sets their runs apart.
    by_line = defaultdict(list)
    for label, group in by_label.items():
        settings = _differences([_other_settings(run, shown) for run in group])
        for run, phrases in zip(group, settings, strict=True):
            by_line[", ".join([label, *phrases])].append(run)
    return dict(by_line)


def _label(run: StudyRun, column: str, shown: set[str], overrides: dict[str, str]) -> str:
    """A run's label, without the settings that the figure shows elsewhere.

    A clause such as "lam = {lam}" is dropped. Within other text the setting becomes an ellipsis.
    """
    label = run.templates.get(column, run.columns[column])
    for name in map(re.escape, shown):
        clause = rf"(\w+ = )?\{{{name}\}}|{without_prefix(name)} = [^,]+"
        label = re.sub(rf"(^|, )({clause})(?=,|$)", "", label).removeprefix(", ")
    return fill(label, run.columns | overrides | dict.fromkeys(shown, "…"))


def _network_and_task(run: StudyRun, shown: set[str]) -> dict[str, Any]:
    """Where a run took place, as far as the figure does not show it."""
    network = "" if "network" in shown else _label(run, "network", shown, {})
    task = {k: v for k, v in run.columns.items() if k.startswith("env_") and k not in shown}
    return {"network": network, **task} if network else task


def _other_settings(run: StudyRun, shown: set[str]) -> dict[str, Any]:
    left_out = {"learner", "network", *shown, *run.tuned}
    settings = {name: value for name, value in run.columns.items() if name not in left_out}
    return settings | {"agree": True} if run.agrees else settings


def _differences(settings: list[dict[str, Any]]) -> list[list[str]]:
    """For each run's settings, phrases for those that not all of the runs share."""
    shared = set.intersection(*(set(each.items()) for each in settings))
    return [[_phrase(*item) for item in each.items() if item not in shared] for each in settings]


def _phrase(column: str, value: Any) -> str:
    is_label = column in ("learner", "critic", "network", "network_name")
    return str(value) if is_label else f"{without_prefix(column)} = {as_text(value)}"
