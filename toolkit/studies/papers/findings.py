"""A paper's claim, with what a study measured."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from marlpe.studies.output.runs import StudyRun


class Finding(NamedTuple):
    paper: str
    figures: str
    claim: str
    measured: str
    holds: bool

    def __str__(self) -> str:
        verdict = "Holds" if self.holds else "Does not hold"
        return f"{self.paper}, {self.figures}: {self.claim}\n  {verdict}: {self.measured}"


def last(runs: Iterable[StudyRun], metric: str) -> list[float]:
    """Each run's mean error at its end."""
    return [float(run.last(metric).mean()) for run in runs]


def settled(runs: Iterable[StudyRun], metric: str, share: float = 0.2) -> list[float]:
    """Each run's mean error over the last `share` of its samples."""
    means = []
    for run in runs:
        errors = run.curves[metric].mean(0)
        samples = run.curves["samples"][0]
        first = np.searchsorted(samples, (1 - share) * samples[-1])
        if metric == "msbe":  # it is a mean from the start
            totals = errors * samples
            means.append(float((totals[-1] - totals[first]) / (samples[-1] - samples[first])))
        else:
            means.append(float(errors[first:].mean()))
    return means


def listed(values: Iterable[Any]) -> str:
    return ", ".join(f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in values)


def rises(values: Iterable[float]) -> bool:
    return all(before < after for before, after in pairwise(values))


def are_alike(values: list[float], factor: float = 2) -> bool:
    return max(values) < factor * min(values)


def falls(values: list[float]) -> bool:
    return rises(reversed(values))
