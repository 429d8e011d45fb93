"""A paper's claim, with what a study measured."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from marlpe.studies.output.results import StudyRun

ALIKE = 2  # errors within this factor of each other count as similar


class Finding(NamedTuple):
    paper: str
    figures: str
    claim: str
    measured: str
    holds: bool

    def __str__(self) -> str:
        verdict = "Holds" if self.holds else "Does not hold"
        return f"{self.paper}, {self.figures}: {self.claim}\n  {verdict}: {self.measured}"


def last(run: StudyRun, metric: str) -> float:
    return float(run.curves[metric][:, -1].mean())


def settled(run: StudyRun, metric: str, share: float = 0.2) -> float:
    """The mean error over the last `share` of the samples."""
    errors, samples = run.curves[metric].mean(0), run.curves["samples"][0]
    first = int(np.searchsorted(samples, (1 - share) * samples[-1]))
    if metric == "msbe":  # it is a mean from the start
        totals = errors * samples
        return float((totals[-1] - totals[first]) / (samples[-1] - samples[first]))
    return float(errors[first:].mean())


def listed(values: Iterable[Any]) -> str:
    return ", ".join(f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in values)


def rises(values: Iterable[float]) -> bool:
    return all(before < after for before, after in pairwise(values))


def are_alike(values: list[float], factor: float = ALIKE) -> bool:
    return max(values) < factor * min(values)
