"""`compare`: several policies on the same seeds."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

from marlpe._core import checks
from marlpe._core.errors import PolicyError
from marlpe._core.transitions import Transitions
from marlpe.estimators.intervals import Estimate, estimate
from marlpe.evaluation.evaluate import evaluate
from marlpe.reports.report import Report
from marlpe.text import describe_quantity, interval, json_ready, number, printable, table
from marlpe.wrappers.policies.forms import check_policy

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The reports of several policies, whose k-th episodes all had the same seed."""

    reports: dict[str, Report]

    def difference(self, a: str, b: str, *, discounted: bool = True) -> Estimate:
        """The team's return under policy `a` minus that under `b`, paired episode by episode.

        A budget in steps can give policies unequal numbers of episodes. All that pair up are used.
        """
        pair = [self.reports[checks.choice("the policy", name, self.reports)] for name in (a, b)]
        first, second = (each.returns if discounted else each.episode_returns for each in pair)
        return estimate(first[: len(second)] - second[: len(first)])

    def to_dict(self) -> dict[str, Any]:
        """Each report's dict, and the difference of each policy from each one before it."""
        return {
            "reports": {name: report.to_dict() for name, report in self.reports.items()},
            "differences": [
                {"a": a, "b": b, **json_ready(self.difference(a, b))} for a, b in self._pairs()
            ],
        }

    def plot(self) -> "Figure":
        """A figure of the policies' values and their paired differences."""
        from marlpe.reports.plots import comparison_figure

        return comparison_figure(self)

    def __repr__(self) -> str:
        settings = next(iter(self.reports.values())).settings
        values = [
            (name, interval(report.monte_carlo), number(report.value), f"{report.episodes:,}")
            for name, report in self.reports.items()
        ]
        differences = [(f"{a} - {b}", interval(self.difference(a, b))) for a, b in self._pairs()]
        parts = [
            printable(f"{settings['env']}: {describe_quantity(settings)}"),
            table([("policy", "Monte Carlo", "critic's value", "episodes"), *values]),
            table([("paired difference", "Monte Carlo"), *differences]),
        ]
        for name, report in self.reports.items():
            parts += [printable(f"Warning for {name}: {warning}") for warning in report.warnings]
        return "\n\n".join(parts)

    def _pairs(self) -> list[tuple[str, str]]:
        return [(later, earlier) for earlier, later in combinations(self.reports, 2)]


def compare(env: Any, policies: Mapping[str, Any], **settings: Any) -> Comparison:
    """Evaluate each of the named policies, on the same seeds. It takes `evaluate`'s settings."""
    if (
        not isinstance(policies, Mapping)
        or len(policies) < 2
        or not all(isinstance(name, str) for name in policies)
    ):
        raise ValueError(
            f"policies must be a dict of at least two policies by name, got {policies!r:.80}"
        )
    if isinstance(env, Transitions):
        raise ValueError("a log holds one policy's experience: to compare, pass the environment")
    for policy in policies.values():  # before the first of them is run
        check_policy(policy)
    reports = {}
    for name, policy in policies.items():
        try:
            reports[name] = evaluate(env, policy, **settings)
        except PolicyError as error:
            raise PolicyError(f"{name!r}: {error}") from error.__cause__
        reports[name].settings["policy"] = name
    return Comparison(reports)
