"""The result of a comparison."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import ALPHA, Estimate, estimate
from marlpe.reports.report import Report, summarise
from marlpe.reports.summary import Summary
from marlpe.reports.text import comparison_text
from marlpe.text import json_ready

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The reports of several policies, whose k-th episodes all had the same seed."""

    reports: dict[str, Report]

    def difference(self, a: str, b: str, *, discounted: bool = True) -> Estimate:
        """The team's return under policy `a` minus that under `b`, paired episode by episode.

        The intervals of all pairs hold together at 95%, by Bonferroni's correction.
        A budget in steps can give policies unequal numbers of episodes. All that pair up are used.
        """
        for name in (a, b):
            checks.choice("the policy", name, self.reports)
        column = "discounted_return" if discounted else "return"
        first = self.reports[a].table[column]
        second = self.reports[b].table[column]
        n_pairs = math.comb(len(self.reports), 2)
        return paired_difference(first, second, ALPHA / n_pairs)

    def to_dict(self) -> dict[str, Any]:
        """Each report's dict, and the difference of each policy from each one before it."""
        return {
            "reports": {name: report.to_dict() for name, report in self.reports.items()},
            "differences": [
                {"a": a, "b": b, **json_ready(difference)}
                for (a, b), difference in self._differences().items()
            ],
        }

    def plot(self) -> "Figure":
        """A figure of the policies' values, and their paired differences from the first."""
        from marlpe.reports.plots import comparison_figure  # matplotlib is slow to load

        first, *others = self.reports
        differences = [self.difference(name, first) for name in others]
        return comparison_figure(self._summaries(), differences)

    def __repr__(self) -> str:
        return comparison_text(self._summaries(), self._differences())

    def _summaries(self) -> dict[str, Summary]:
        return {name: summarise(report) for name, report in self.reports.items()}

    def _differences(self) -> dict[tuple[str, str], Estimate]:
        pairs = combinations(self.reports, 2)
        return {(later, earlier): self.difference(later, earlier) for earlier, later in pairs}


def paired_difference(first: Floats, second: Floats, alpha: float) -> Estimate:
    """The mean of `first - second`, over the episodes that both have."""
    differences = first[: len(second)] - second[: len(first)]
    largest_return = max(np.abs(first).max(), np.abs(second).max())
    return estimate(differences, alpha, scale=largest_return)
