"""A study's metrics: functions that ask, by the names of their parameters, for what they need."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from marlpe import metrics
from marlpe._core import checks
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.references import resolve
from marlpe.studies.spec.settings import METRICS, TRAFFIC, StudySettings, metric_name

Metric = Callable[..., Any]

EXACT_INPUTS = ("target", "values", "features", "solution")  # these need the exact answer
_INPUTS = ("weights", *EXACT_INPUTS, "critic")
_TAKEN = {*METRICS, *TRAFFIC, "samples", "diverged", "trial", "trials", "seed", "network"}


def own_metrics(settings: StudySettings, home: Path) -> dict[str, Metric]:
    """The user's metrics by name. Plots and tuning may name only those, and the built-in ones."""
    own: dict[str, Metric] = {}
    for k, entry in enumerate(settings.metrics or ()):
        if entry in METRICS:
            continue
        name = metric_name(entry)
        with errors_at("metrics", k):
            function = resolve(entry, home)
            if not callable(function):
                raise ValueError(f"{name} must be a function, got {function!r:.80}")
            if name in _TAKEN or name in own:
                raise ValueError(f"the name {name!r} is in use: give the function another")
            inputs_of(function)
        own[name] = function
    known = [*METRICS, *own]
    if settings.tuning.metric is not None:
        with errors_at("tuning", "metric"):
            checks.choice("it", settings.tuning.metric, known)
    for k, plot in enumerate(settings.plots):
        for y in plot.y or ():
            with errors_at("plots", k, "y"):
                checks.choice("it", y, known)
    return own


def metric_function(name: str, own: dict[str, Metric]) -> Metric | None:
    """`None` for msbe, which is summed as the critic learns."""
    if name == "msbe":
        return None
    return own[name] if name in own else getattr(metrics, name)


def inputs_of(function: Metric) -> list[str]:
    """What a metric asks for: each of its parameters that has no default, or is known."""
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name in _INPUTS or parameter.default is parameter.empty:
            names.append(checks.choice("a metric's parameter", name, _INPUTS))
    return names
