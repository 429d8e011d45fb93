"""The table with a row for each run, trial and point, and tables as CSV."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from marlpe.spreadsheets import csv_writer, text_cell
from marlpe.studies.output.runs import StudyRun, column_names
from marlpe.studies.spec.labels import as_text


def full_table(runs: list[StudyRun]) -> dict[str, NDArray[Any]]:
    """Its columns by name."""
    n_rows = [run.curves["samples"].size for run in runs]
    table = {}
    for name in column_names(runs):
        cells = [run.columns.get(name) for run in runs]
        is_mixed = len({type(cell) for cell in cells}) > 1
        table[name] = np.array(cells, object if is_mixed else None).repeat(n_rows)
    parts = [_measurements(run) for run in runs]
    return table | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def write_full_table(runs: list[StudyRun], file: BinaryIO) -> None:
    """`full_table`, a run at a time, so that it is never all in memory."""
    names = column_names(runs)
    writer = csv_writer(file)
    writer.writerow(map(_for_csv, [*names, *_measurements(runs[0])]))
    for run in runs:
        settings = [_for_csv(run.columns.get(name)) for name in names]
        columns = [map(_for_csv, column.tolist()) for column in _measurements(run).values()]
        writer.writerows([*settings, *row] for row in zip(*columns, strict=True))


def write_rows(rows: Sequence[Mapping[str, Any]], file: BinaryIO) -> None:
    """Rows that all have the same keys, under a header."""
    writer = csv_writer(file)
    writer.writerow(map(_for_csv, rows[0]))
    writer.writerows(map(_for_csv, row.values()) for row in rows)


def _measurements(run: StudyRun) -> dict[str, NDArray[Any]]:
    """The columns that vary within a run."""
    n_points = run.curves["samples"].shape[1]
    return {
        "trial": np.array(run.trials, int).repeat(n_points),
        "seed": np.array(run.seeds, int).repeat(n_points),
        **{name: curve.ravel() for name, curve in run.curves.items()},
    }


def _for_csv(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is int:
        return value
    if isinstance(value, str):
        return text_cell(value)
    is_missing = value is None or value != value
    return "" if is_missing else as_text(value)
