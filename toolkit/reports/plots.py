"""Figures of reports and comparisons. They are made without pyplot, so they need no display."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marlpe.estimators.intervals import Estimate
from marlpe.reports.report import Report
from marlpe.text import describe_fit, describe_quantity, printable

if TYPE_CHECKING:
    from marlpe.evaluation.compare import Comparison

_MONTE_CARLO, _CRITIC, _EXACT = "tab:blue", "tab:orange", "black"
_MOST_LABELS = 8
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False}  # names are not formulas


@matplotlib.rc_context(_PLAIN_TEXT)  # type: ignore[arg-type]
def report_figure(report: Report) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    settings = report.settings
    figure.suptitle(
        printable(f"{settings['env']}, policy {settings['policy']}, {describe_quantity(settings)}")
    )
    returns, agents, fit = figure.subplots(1, 3)

    middle, spread = report.returns.mean(), np.ptp(report.returns)
    is_flat = spread <= 1e-9 * abs(middle)
    span = (middle - 0.5 - abs(middle) / 100, middle + 0.5 + abs(middle) / 100) if is_flat else None
    returns.hist(report.returns, bins=31, range=span, color=_MONTE_CARLO)
    returns.set(
        title=f"{report.episodes:,} episodes", xlabel="discounted team return", ylabel="episodes"
    )

    mean, low, high = report.monte_carlo
    places = np.arange(len(report.values))
    agents.axhline(mean, color=_MONTE_CARLO, label="Monte Carlo, 95%")
    if np.isfinite(low):
        agents.axhspan(low, high, color=_MONTE_CARLO, alpha=0.2, linewidth=0)
    if report.exact is not None:
        agents.axhline(report.exact, color=_EXACT, linestyle="--", label="exact")
    agents.plot(places, report.values, "o", color=_CRITIC, label="critic")
    if len(places) <= _MOST_LABELS:
        agents.set_xticks(
            places, [printable(agent) for agent in report.agents], rotation=20 * (len(places) > 3)
        )
    else:
        agents.locator_params(axis="x", integer=True)
    agents.set(
        title="Each agent's estimate",
        xlabel="agent",
        ylabel="start value",
        xlim=(-0.5, len(places) - 0.5),
    )
    agents.ticklabel_format(axis="y", useOffset=False)
    agents.margins(y=0.5)
    agents.legend(fontsize="small", ncols=3, loc="upper center", columnspacing=1)

    values, outcomes = report.held_out.T
    fit.plot(values, outcomes, ".", color=_CRITIC, alpha=0.4, markersize=3)
    if len(values):
        fit.axline((values.mean(), values.mean()), slope=1, color=_EXACT, linewidth=0.8)
    if report.explained_variance is not None:
        fit.text(0.02, 0.98, describe_fit(report), va="top", size="small", transform=fit.transAxes)
        fit.margins(y=0.12)
    fit.set(title="Held-out steps", xlabel="critic's value", ylabel="return from that step")
    return figure


@matplotlib.rc_context(_PLAIN_TEXT)  # type: ignore[arg-type]
def comparison_figure(comparison: "Comparison") -> Figure:
    reports = comparison.reports
    (base, first), *_ = reports.items()
    figure = Figure(figsize=(10, 2.2 + 0.4 * len(reports)), layout="constrained")
    figure.suptitle(printable(f"{first.settings['env']}, {describe_quantity(first.settings)}"))
    values, differences = figure.subplots(1, 2, sharey=True)
    places = np.arange(len(reports))

    _intervals(values, places, [report.monte_carlo for report in reports.values()])
    values.plot(
        [report.value for report in reports.values()],
        places + 0.2,
        "x",
        color=_CRITIC,
        label="critic",
    )
    values.set_yticks(places, [printable(name) for name in reports])
    values.set(xlabel="start value", ylim=(len(reports) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)

    _intervals(
        differences, places[1:], [comparison.difference(name, base) for name in list(reports)[1:]]
    )
    differences.axvline(0, color=_EXACT, linewidth=0.8)
    differences.set_xlabel(printable(f"paired difference from {base}"))
    return figure


def _intervals(axes: Axes, places: np.ndarray, estimates: Sequence[Estimate]) -> None:
    means, _, highs = np.array(estimates).T
    halves = np.nan_to_num(highs - means, posinf=0)
    axes.errorbar(
        means, places, xerr=halves, fmt=".", capsize=5, color=_MONTE_CARLO, label="Monte Carlo, 95%"
    )
