"""Which runs a figure shows, in which panel and on which line."""

import re
from typing import Any

from marlpe._core import checks
from marlpe.studies.output.results import Results, StudyRun
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.grid import fill, spelled
from marlpe.studies.spec.settings import Plot
from marlpe.studies.trials.curve import TRAFFIC

PROGRESS = ("samples", *TRAFFIC)
_MOST_PANELS, _MOST_LINES = 60, 60


def arrange(
    results: Results, plot: Plot
) -> tuple[dict[str, list[StudyRun]], dict[str, list[StudyRun]]]:
    """The runs by the title of their panels, and by the label of their line."""
    names = results._names()
    with errors_at("only"):
        if not (runs := results.select(**plot.only)):
            raise ValueError("no run has all of these values")
    metrics = [checks.choice("y", y, results.metrics) for y in plot.y or results.metrics[:1]]
    for x in plot.x:
        checks.choice("x", x, [*PROGRESS, *(name for name in names if _is_numeric(runs, name))])
    for axis in plot.limits:
        checks.choice("a key of limits", axis, [*plot.x, *metrics])
    if not {*plot.x} & {*PROGRESS}:
        runs = [run for run in runs if any(_is_numeric([run], x) for x in plot.x)]
    panels = {"": runs}
    if (split := plot.panels) is not None:
        checks.choice("panels", split, [name for name in names if _values(runs, name)])
        panels = {
            _phrase(split, value): [run for run in runs if run.columns.get(split, value) == value]
            for value in _values(runs, split)
        }
    lines = _lines(runs, {*plot.x} - {*PROGRESS}, split)
    if len(panels) * len(plot.x) * len(metrics) > _MOST_PANELS or len(lines) > _MOST_LINES:
        raise ValueError(
            f"a figure holds up to {_MOST_PANELS} panels and {_MOST_LINES} lines: give plots that "
            "choose fewer runs with `only`, or set plots = []"
        )
    return panels, lines


def _lines(runs: list[StudyRun], axes: set[str], split: str | None) -> dict[str, list[StudyRun]]:
    """Runs share a line if they differ only in what an axis or a panel shows, or tuning chose."""
    shown = {*axes, split or ""} - {"", "learner", "critic"}
    if split == "network":
        shown |= {name for run in runs for name in run.columns if name.startswith("network")}
    places = _differences([_place(run, shown) for run in runs])
    alike: dict[str, list[StudyRun]] = {}
    for run, place in zip(runs, places, strict=True):
        tuned = dict.fromkeys(run.tuned if axes else (), "tuned")  # it varies along the line
        name = _label(run, "learner", shown, tuned) or run.columns["critic"]
        alike.setdefault(", ".join([name, *place]), []).append(run)
    lines: dict[str, list[StudyRun]] = {}
    for name, group in alike.items():  # labels need not tell all that sets their runs apart
        settings = _differences([_settings(run, shown) for run in group])
        for run, words in zip(group, settings, strict=True):
            lines.setdefault(", ".join([name, *words]), []).append(run)
    return lines


def _label(run: StudyRun, column: str, shown: set[str], instead: dict[str, str]) -> str:
    """A run's label, without the settings that the figure shows elsewhere."""
    label = run.templates.get(column, run.columns[column])
    for name in map(re.escape, shown):
        phrase = rf"(\w+ = )?\{{{name}\}}|{short(name)} = [^,]+"
        label = re.sub(rf"(^|, )({phrase})(?=,|$)", "", label).removeprefix(", ")
    return fill(label, run.columns | instead | dict.fromkeys(shown, "…"))


def _place(run: StudyRun, shown: set[str]) -> dict[str, Any]:
    """A run's network and environment, as far as the figure does not show them."""
    network = "" if "network" in shown else _label(run, "network", shown, {})
    task = {k: v for k, v in run.columns.items() if k.startswith("env_") and k not in shown}
    return ({"network": network} if network else {}) | task


def _settings(run: StudyRun, shown: set[str]) -> dict[str, Any]:
    left_out = {"learner", "network", *shown, *run.tuned}
    settings = {name: value for name, value in run.columns.items() if name not in left_out}
    return settings | ({"agree": True} if run.agrees else {})


def _differences(tables: list[dict[str, Any]]) -> list[list[str]]:
    """For each table, phrases for the values that not all of them share."""
    shared = set.intersection(*({*table.items()} for table in tables))
    return [[_phrase(*item) for item in table.items() if item not in shared] for table in tables]


def _values(runs: list[StudyRun], name: str) -> list[Any]:
    return list(dict.fromkeys(run.columns[name] for run in runs if name in run.columns))


def _is_numeric(runs: list[StudyRun], name: str) -> bool:
    return any(type(value) in (int, float) for value in _values(runs, name))


def _phrase(name: str, value: Any) -> str:
    is_label = name in ("learner", "critic", "network", "network_name")
    return str(value) if is_label else f"{short(name)} = {spelled(value)}"


def short(name: str) -> str:
    return name.removeprefix("env_").removeprefix("network_")
