"""Tables as CSV."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

import numpy as np

from marlpe.studies.output.results import Results
from marlpe.studies.spec.grid import spelled
from marlpe.text import printable


def write_table(results: Results, file: TextIO) -> None:
    """`results.table`, a run at a time, so that it is never all in memory."""
    writer, names = csv.writer(file, lineterminator="\n"), results._names()
    for run in results.runs:
        rows = results._rows(run)
        if run is results.runs[0]:
            writer.writerow(map(_cell, [*names, *rows]))
        start = [_cell(run.columns.get(name)) for name in names]
        columns = (map(_cell, column.tolist()) for column in rows.values())
        writer.writerows([*start, *row] for row in zip(*columns, strict=True))


def write_rows(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    lines: list[Iterable[Any]] = [rows[0], *(row.values() for row in rows)]
    csv.writer(file, lineterminator="\n").writerows(map(_cell, line) for line in lines)


def _cell(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is int:
        return value
    if isinstance(value, str):  # a spreadsheet would take some text for a formula
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return "" if value is None or value != value else spelled(value)
