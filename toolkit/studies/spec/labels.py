"""How tables and legends show settings. In a label's template, `{key}` stands for a setting."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from marlpe._core import checks
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.settings import as_list
from marlpe.text import json_ready

_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")


def as_cell(setting: Any) -> Any:
    """A setting as a cell of the table: a number, a flag or text."""
    plain = json_ready(setting)
    if isinstance(plain, dict):
        return " ".join(f"{key}={as_cell(item)}" for key, item in plain.items())
    if plain is None:  # JSON has no infinity or NaN
        return "none" if setting is None else str(setting)
    return str(plain) if isinstance(plain, list) else plain


def as_cells(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: as_cell(setting) for key, setting in settings.items()}


def default_cells(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's default arguments, as cells."""
    parameters = inspect.signature(function).parameters.values()
    return as_cells({p.name: p.default for p in parameters if p.default is not p.empty})


def as_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    return f"{cell:.10g}" if isinstance(cell, float) else str(cell)


def make_template(
    label: str | None, name: str, given: Mapping[str, Any], known: Collection[str]
) -> str:
    """A template that tells apart all the runs that the settings `given` stand for.

    With no label it is the `name` and every given setting, as in "local, lam = {lam}". The user's
    label may hold any `known` setting, and is followed by those that vary and that it leaves out.
    """
    if label is None:
        label = name
        added = list(given)
    else:
        with errors_at("label"):
            held = [checks.choice("a {setting}", key, known) for key in _PLACEHOLDER.findall(label)]
        added = [key for key in given if len(as_list(given[key])) > 1 and key not in held]
    return ", ".join([label, *(f"{key} = {{{key}}}" for key in added)])


def fill(template: str, cells: Mapping[str, Any]) -> str:
    """A template with these settings put in. Other placeholders stay as they are."""
    return _PLACEHOLDER.sub(lambda match: as_text(cells.get(match[1], match[0])), template)
