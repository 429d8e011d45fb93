"""The numbers in one panel of a figure."""

from typing import NamedTuple, Self

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import Moments
from marlpe.studies.output.lines import PROGRESS, short
from marlpe.studies.output.results import StudyRun
from marlpe.studies.spec.settings import Plot

_ROUNDING = 1e-14  # of a panel's largest error: a logarithmic axis leaves out what is smaller
_MOST_NOTES = 7


class Panel(NamedTuple):
    """Lines as their places, means, and lower and upper 95% limits, each (4, P).

    Attributes:
        extent: the points that must be in view. A line that blows up may leave the panel.
        notes: what the lines cannot show.
    """

    curves: dict[str, Floats]
    extent: Floats
    notes: list[str]

    @classmethod
    def of(cls, lines: dict[str, list[StudyRun]], x: str, y: str, plot: Plot) -> Self:
        curves, notes = {}, []
        for label, runs in lines.items():
            if runs:
                curve = _curve(runs, x, y)
                is_shown = (curve[0] > 0) | ("x" not in plot.log)
                curves[label] = curve[:, is_shown & (curve[0] <= plot.limits.get(x, np.inf))]
            for run in runs:
                if count := run.curves["diverged"][:, -1].sum():
                    where = f", {short(x)} = {run.columns[x]}" if x in run.columns else ""
                    notes.append(f"{label}{where}: {count} of {len(run.trials)} diverged")
        sound = [
            label
            for label in curves
            if x not in PROGRESS or not any(run.curves["diverged"].any() for run in lines[label])
        ] or list(curves)
        if "y" in plot.log:
            zero = _ROUNDING * np.nanmax([0, *_joined(curves, sound)[1]])
            for label, curve in curves.items():
                curves[label] = curve[:, ~(curve[1] <= zero)]
                if curve.size and not curves[label].size:
                    notes.append(f"{label}: zero throughout")
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES - 1 :] = [f"and {len(notes) - _MOST_NOTES + 1} more"]
        return cls(curves, _joined(curves, sound), notes)


def _joined(curves: dict[str, Floats], labels: list[str]) -> Floats:
    return np.hstack([np.empty((4, 0)), *(curves[label] for label in labels)])


def _curve(runs: list[StudyRun], x: str, y: str) -> Floats:
    """From a divergence on it is NaN, since a mean of the other trials would flatter."""
    if x in PROGRESS:
        parts = [np.vstack([run.curves[x].mean(0), _intervals(run.curves[y])]) for run in runs]
    else:
        runs = [run for run in runs if type(run.columns.get(x)) in (int, float)]
        runs.sort(key=lambda run: run.columns[x])
        parts = [np.vstack([run.columns[x], _intervals(run.curves[y][:, -1:])]) for run in runs]
    return np.hstack([np.empty((4, 0)), *parts])


def _intervals(errors: Floats) -> Floats:
    moments = Moments(errors.shape[1])
    moments.add(np.where(np.isfinite(errors), errors, np.nan))
    return np.array(moments.estimates()).T
