"""Tables: dicts of equally long columns, as `pandas.DataFrame` takes them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from marlpe.estimators.base import Columns


def stacked(parts: Iterable[tuple[Mapping[str, Any], Columns]]) -> Columns:
    """The rows of several tables, each after constant columns that say which table it is.

    Where a table lacks a column that another has, its cells are NaN.
    """
    tables = []
    for labels, table in parts:
        n_rows = len(table["return"])
        tables.append({name: np.full(n_rows, label) for name, label in labels.items()} | table)
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: _joined(tables, name) for name in names}


def _joined(tables: list[Columns], name: str) -> Any:
    is_text = any(table[name].dtype.kind == "U" for table in tables if name in table)
    missing = "" if is_text else np.nan
    parts = [table.get(name, np.full(len(table["return"]), missing)) for table in tables]
    return np.concatenate(parts)
