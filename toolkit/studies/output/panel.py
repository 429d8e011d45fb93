"""The numbers in one panel of a figure.

A line is a (4, points) array. Its rows are x, the mean error, and the ends of the 95% interval.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.studies.output.intervals import mean_errors
from marlpe.studies.output.lines import PROGRESS, without_prefix
from marlpe.studies.output.runs import StudyRun
from marlpe.studies.spec.settings import Plot

_X, _MEAN = range(2)
_ROUNDING = 1e-14  # of a panel's largest error: a logarithmic axis leaves out what is smaller
_MOST_NOTES = 7


class Panel(NamedTuple):
    lines: dict[str, Floats]  # by label
    in_view: Floats  # the points that the axes must hold. A line that blows up may leave them
    notes: list[str]  # on what the lines cannot show


def make_panel(by_line: dict[str, list[StudyRun]], x: str, y: str, plot: Plot) -> Panel:
    lines = {label: _line(runs, x, y, plot) for label, runs in by_line.items() if runs}
    notes = [note for label, runs in by_line.items() for note in _divergences(label, runs, x)]
    stable = [label for label in lines if not _blows_up(by_line[label], x)] or list(lines)
    top = plot.limits.get(y, np.inf)
    for label, line in lines.items():
        if line.size and (line[_MEAN] > top).all():
            notes.append(f"{label}: above {top:g} throughout")
    if "y" in plot.log:
        means = _joined(lines[label] for label in stable)[_MEAN]
        zero = _ROUNDING * np.nanmax([0, *means])
        for label, line in lines.items():
            is_zero = line[_MEAN] <= zero
            lines[label] = line[:, ~is_zero]
            if (line[_MEAN] < -zero).any():
                notes.append(f"{label}: left out where it is negative")
            elif is_zero.size and is_zero.all():
                notes.append(f"{label}: zero throughout")
    if len(notes) > _MOST_NOTES:
        n_kept = _MOST_NOTES - 1
        notes = [*notes[:n_kept], f"and {len(notes) - n_kept} more"]
    return Panel(lines, _joined(lines[label] for label in stable), notes)


def _line(runs: list[StudyRun], x: str, y: str, plot: Plot) -> Floats:
    """The errors in the course of a run, or the runs' last errors against one of their settings."""
    if x in PROGRESS:
        parts = [_points(run.curves[x].mean(0), run.curves[y]) for run in runs]
    else:
        runs = sorted(runs, key=lambda run: run.columns[x])
        parts = [_points(run.columns[x], run.curves[y][:, -1:]) for run in runs]
    line = _joined(parts)
    if "x" in plot.log:
        line = line[:, line[_X] > 0]
    return line[:, line[_X] <= plot.limits.get(x, np.inf)]


def _points(x: Floats, errors: Floats) -> Floats:
    """A line from (trials, points) errors."""
    return np.vstack([x, mean_errors(errors)])


def _joined(lines: Iterable[Floats]) -> Floats:
    return np.hstack([np.empty((4, 0)), *lines])


def _blows_up(runs: list[StudyRun], x: str) -> bool:
    return x in PROGRESS and any(run.curves["diverged"].any() for run in runs)


def _divergences(label: str, runs: list[StudyRun], x: str) -> Iterable[str]:
    for run in runs:
        if count := run.last("diverged").sum():
            where = f", {without_prefix(x)} = {run.columns[x]}" if x in run.columns else ""
            yield f"{label}{where}: {count} of {len(run.trials)} diverged"
