"""Figures of reports and comparisons. They are made without pyplot, so they need no display."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marlpe._core.arrays import Floats, Integers
from marlpe.estimators.intervals import Estimate
from marlpe.reports.summary import Summary
from marlpe.reports.text import describe_fit, describe_quantity
from marlpe.text import printable

_MONTE_CARLO = "tab:blue"
_CRITIC = "tab:orange"
_EXACT = "black"
_MOST_LABELS = 8
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False}  # names are not formulas


@matplotlib.rc_context(_PLAIN_TEXT)  # type: ignore[arg-type]
def report_figure(summary: Summary, returns: Floats, held_out: Floats) -> Figure:
    """The returns, (E,); the agents' estimates; and the pairs of value and return, (n, 2)."""
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    settings = summary.settings
    title = f"{settings['env']}, policy {settings['policy']}, {describe_quantity(settings)}"
    figure.suptitle(printable(title))
    left, middle, right = figure.subplots(1, 3)
    _draw_returns(left, returns)
    _draw_agents(middle, summary)
    _draw_fit(right, summary, held_out)
    return figure


@matplotlib.rc_context(_PLAIN_TEXT)  # type: ignore[arg-type]
def comparison_figure(summaries: dict[str, Summary], differences: Sequence[Estimate]) -> Figure:
    """Each policy's value, and the `differences` of the later policies from the first."""
    names = list(summaries)
    settings = summaries[names[0]].settings
    figure = Figure(figsize=(10, 2.2 + 0.4 * len(names)), layout="constrained")
    figure.suptitle(printable(f"{settings['env']}, {describe_quantity(settings)}"))
    left, right = figure.subplots(1, 2, sharey=True)
    places = np.arange(len(names))

    _draw_intervals(left, places, [summary.monte_carlo for summary in summaries.values()])
    values = [summary.value for summary in summaries.values()]
    left.plot(values, places + 0.2, "x", color=_CRITIC, label="critic")
    left.set_yticks(places, [printable(name) for name in names])
    left.set(xlabel="start value", ylim=(len(names) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)

    _draw_intervals(right, places[1:], differences)
    right.axvline(0, color=_EXACT, linewidth=0.8)
    right.set_xlabel(printable(f"paired difference from {names[0]}"))
    return figure


def _draw_returns(axes: Axes, returns: Floats) -> None:
    mean = returns.mean()
    span = None
    if np.ptp(returns) <= 1e-9 * abs(mean):  # too narrow to be cut into bins
        margin = 0.5 + abs(mean) / 100
        span = (mean - margin, mean + margin)
    axes.hist(returns, bins=31, range=span, color=_MONTE_CARLO)
    axes.set(title=f"{len(returns):,} episodes", xlabel="discounted team return", ylabel="episodes")


def _draw_agents(axes: Axes, summary: Summary) -> None:
    mean, low, high = summary.monte_carlo
    axes.axhline(mean, color=_MONTE_CARLO, label="Monte Carlo, 95%")
    if np.isfinite(low):
        axes.axhspan(low, high, color=_MONTE_CARLO, alpha=0.2, linewidth=0)
    if summary.exact is not None:
        axes.axhline(summary.exact, color=_EXACT, linestyle="--", label="exact")
    n_agents = len(summary.values)
    axes.plot(range(n_agents), summary.values, "o", color=_CRITIC, label="critic")

    if n_agents <= _MOST_LABELS:
        labels = [printable(agent) for agent in summary.agents]
        axes.set_xticks(range(n_agents), labels, rotation=20 if n_agents > 3 else 0)
    else:
        axes.locator_params(axis="x", integer=True)
    axes.set(title="Each agent's estimate", xlabel="agent", ylabel="start value")
    axes.set_xlim(-0.5, n_agents - 0.5)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.margins(y=0.5)
    axes.legend(fontsize="small", ncols=3, loc="upper center", columnspacing=1)


def _draw_fit(axes: Axes, summary: Summary, held_out: Floats) -> None:
    values, returns = held_out.T
    axes.plot(values, returns, ".", color=_CRITIC, alpha=0.4, markersize=3)
    if len(values):
        axes.axline((values.mean(), values.mean()), slope=1, color=_EXACT, linewidth=0.8)
    if summary.explained_variance is not None:
        caption = describe_fit(summary)
        axes.text(0.02, 0.98, caption, va="top", size="small", transform=axes.transAxes)
        axes.margins(y=0.12)
    axes.set(title="Held-out steps", xlabel="critic's value", ylabel="return from that step")


def _draw_intervals(axes: Axes, places: Integers, estimates: Sequence[Estimate]) -> None:
    means, lows, highs = np.array(estimates).T
    arms = np.nan_to_num([means - lows, highs - means], posinf=0)
    axes.errorbar(
        means, places, xerr=arms, fmt=".", capsize=5, color=_MONTE_CARLO, label="Monte Carlo, 95%"
    )
