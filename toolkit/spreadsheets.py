"""Tables as CSV files, in which users' text stays text."""

import codecs
import csv
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from marlpe.text import printable

_ROWS_AT_A_TIME = 10_000


def csv_writer(file: BinaryIO) -> Any:
    return csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n")


def text_cell(text: str) -> str:
    looks_like_formula = text.lstrip().startswith(("=", "+", "-", "@"))  # to a spreadsheet
    return printable(f"'{text}" if looks_like_formula else text)


def write_columns(columns: Mapping[str, NDArray[Any]], file: BinaryIO) -> None:
    """Equally long columns under a header, with every digit of each number."""
    writer = csv_writer(file)
    writer.writerow(map(text_cell, columns))
    n_rows = len(next(iter(columns.values())))
    for start in range(0, n_rows, _ROWS_AT_A_TIME):
        parts = (column[start : start + _ROWS_AT_A_TIME] for column in columns.values())
        writer.writerows(zip(*map(_cells, parts), strict=True))


def _cells(column: NDArray[Any]) -> list[Any]:
    if column.dtype.kind == "U":
        return list(map(text_cell, column.tolist()))
    is_missing = column != column
    return (np.where(is_missing, np.array(None), column) if is_missing.any() else column).tolist()
