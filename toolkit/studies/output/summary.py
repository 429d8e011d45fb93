"""A row for each run, with its last errors and its costs."""

from collections.abc import Collection
from typing import Any

import numpy as np

from marlpe.metrics import cost_to_reach
from marlpe.studies.output.intervals import mean_errors
from marlpe.studies.output.runs import StudyRun, column_names
from marlpe.studies.spec.labels import as_text
from marlpe.studies.spec.settings import COSTS, TRAFFIC
from marlpe.text import table


def summary_rows(
    runs: list[StudyRun], metrics: list[str], level: float | None
) -> list[dict[str, Any]]:
    """A row for each run with a finished trial. The `level` is one of the first metric."""
    names = column_names(runs)
    return [
        {name: run.columns.get(name) for name in names} | _outcome(run, metrics, level)
        for run in runs
        if run.trials
    ]


def summary_text(
    runs: list[StudyRun], metric: str, level: float | None, axes: Collection[str]
) -> str:
    """The summary for a terminal, with one metric, and just the columns that tell runs apart.

    Of the traffic it has the rounds, and whatever is among the `axes` of the study's plots.
    """
    traffic = [name for name in TRAFFIC if name == "rounds" or name in axes]
    costs = ["samples", *traffic]
    rows = summary_rows(runs, [metric], level)
    places = [name for name in column_names(runs) if name == "network" or name.startswith("env_")]
    names = [name for name in places if len({row[name] for row in rows}) > 1]
    names.append("learner")
    names += dict.fromkeys(name for run in runs for name in run.tuned if name in run.columns)
    lines = [[*names, f"{metric} (95%)", *traffic]]
    if level:
        lines[0] += [f"{cost} to {level:g}" for cost in costs]
    for row in rows:
        line = ["" if row[name] is None else as_text(row[name]) for name in names]
        line += [_error_text(row, metric), *(f"{row[name]:,.0f}" for name in traffic)]
        if level:
            line += [_cost_text(row, cost) for cost in costs]
        lines.append(line)
    return table(lines)


def _outcome(run: StudyRun, metrics: list[str], level: float | None) -> dict[str, Any]:
    row: dict[str, Any] = {"trials": len(run.trials), "diverged": int(run.last("diverged").sum())}
    row |= {cost: float(run.last(cost).mean()) for cost in COSTS}
    for metric in metrics:
        mean, low, high = mean_errors(run.curves[metric][:, -1:])[:, 0].tolist()
        if np.isnan(mean):
            mean = np.inf
        row |= {metric: mean, f"{metric}_low": low, f"{metric}_high": high}
    if level:
        for cost in COSTS:
            by_trial = cost_to_reach(level, run.curves[metrics[0]], run.curves[cost])
            row[f"{cost}_to_level"] = float(by_trial.mean())
        row["trials_to_level"] = int(np.isfinite(by_trial).sum())
    return row


def _error_text(row: dict[str, Any], metric: str) -> str:
    if row["diverged"]:
        return f"diverged in {row['diverged']} of {row['trials']}"
    mean, low, high = (f"{row[metric + ending]:.3g}" for ending in ("", "_low", "_high"))
    return f"{mean} ({low} to {high})" if row["trials"] > 1 else mean


def _cost_text(row: dict[str, Any], cost: str) -> str:
    n_reached = row["trials_to_level"]
    if n_reached == row["trials"]:
        return f"{row[cost + '_to_level']:,.0f}"
    return f"{n_reached} of {row['trials']}" if n_reached else "never"
