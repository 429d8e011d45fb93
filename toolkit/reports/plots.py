"""Figures of reports and comparisons. They are made without pyplot, so they need no display."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marlpe._core.arrays import Floats
from marlpe.drawing.lettering import drawable, lettered
from marlpe.drawing.palette import colour
from marlpe.drawing.ticks import set_ticks
from marlpe.estimators.base import Columns
from marlpe.reports.summary import Summary
from marlpe.reports.text import describe_fit, describe_quantity, describe_return
from marlpe.text import counted

_MONTE_CARLO = colour(0)
_CRITIC = colour(1)
_EXACT = colour(2)
_MOST_LABELS = 8
_LONGEST_NAME = 60


def shortened(name: object, most: int = _LONGEST_NAME) -> str:
    """A user's name, without its middle if it has more than `most` characters."""
    text = drawable(name)
    n_kept = (most - 1) // 2
    return text if len(text) <= most else f"{text[:n_kept]}\u2026{text[-n_kept:]}"


def tick_labels(names: Iterable[object], most: int = _LONGEST_NAME) -> list[str]:
    """Shortened names, which are numbered if that has made some alike."""
    labels = [shortened(name, most) for name in names]
    if len(set(labels)) == len(labels):
        return labels
    return [f"{place}: {label}" for place, label in enumerate(labels, 1)]


@lettered
def report_figure(summary: Summary, teams: Sequence[tuple[Summary, Columns, Floats]]) -> Figure:
    """A row for each team: its episodes' returns, its agents' estimates, and its critic's fit.

    Each of `teams` has its summary, its table, and its pairs of value and return, (n, 2).
    """
    figure = Figure(figsize=(12, 0.4 + 3.4 * len(teams)), layout="constrained")
    settings = summary.settings
    task = f"{shortened(settings['env'])}, policy {shortened(settings['policy'])}"
    figure.suptitle(f"{task}, {describe_quantity(settings)}")
    rows = figure.subplots(len(teams), 3, squeeze=False)
    for (left, middle, right), (team, table, held_out) in zip(rows, teams, strict=True):
        _draw_returns(left, team, table)
        _draw_agents(middle, team)
        _draw_fit(right, team, held_out)
    return figure


def _draw_returns(axes: Axes, summary: Summary, table: Columns) -> None:
    returns = table["return"]
    quantity = describe_return(summary.settings)
    if math.isnan(summary.episode_return.mean):  # some episodes never end
        returns = table["discounted_return"]
        quantity = "discounted return"
    mean = returns.mean()
    span = None
    if np.ptp(returns) <= 1e-9 * abs(mean):  # too narrow to be cut into bins
        margin = 0.5 + abs(mean) / 100
        span = (mean - margin, mean + margin)
    axes.hist(returns, bins=31, range=span, color=_MONTE_CARLO)
    title = counted(len(returns), "episode")
    if "team" in summary.settings:
        title = f"Team {shortened(summary.settings['team'], 18)}: {title}"
    if summary.win_rate and summary.draw_rate and summary.draw_rate.mean < 1:
        title += f", {summary.win_rate.mean:.0%} won"
    axes.set(title=title, xlabel=quantity, ylabel="episodes")
    set_ticks(axes.xaxis)
    set_ticks(axes.yaxis, integer=True)


def _draw_agents(axes: Axes, summary: Summary) -> None:
    mean, low, high = summary.estimate["monte_carlo"]
    label = "estimate, 95%" if summary.episodes_saved["monte_carlo"] else "Monte Carlo, 95%"
    axes.axhline(mean, color=_MONTE_CARLO, label=label)
    if np.isfinite(low):
        axes.axhspan(low, high, color=_MONTE_CARLO, alpha=0.2, linewidth=0)
    if summary.exact is not None:
        axes.axhline(summary.exact, color=_EXACT, linestyle="--", label="exact")
    is_faulty = [agent in summary.faulty for agent in summary.agents]
    shown = np.where(is_faulty, np.nan, summary.values) if summary.faulty else summary.values
    if len(shown):
        axes.plot(shown, "o", color=_CRITIC, label="critic")
    n_agents = len(summary.agents)

    if n_agents <= _MOST_LABELS:
        labels = tick_labels(summary.agents, 20)
        is_crowded = n_agents * max(map(len, labels)) > 36
        axes.set_xticks(range(n_agents), labels, rotation=30 if is_crowded else 0)
    else:
        set_ticks(axes.xaxis, integer=True)
    axes.set(title="Each agent's estimate", xlabel="agent", ylabel="discounted start value")
    axes.set_xlim(-0.5, n_agents - 0.5)
    axes.margins(y=0.5)
    set_ticks(axes.yaxis)
    axes.legend(fontsize="small", ncols=3, loc="upper center", columnspacing=1)


def _draw_fit(axes: Axes, summary: Summary, held_out: Floats) -> None:
    values, returns = held_out.T
    axes.plot(values, returns, ".", color=_CRITIC, alpha=0.6, markersize=3)
    if len(values):
        axes.axline((values.mean(), values.mean()), slope=1, color=_EXACT, linewidth=0.8)
        set_ticks(axes.xaxis)
        set_ticks(axes.yaxis)
    else:
        cause = "no critic" if summary.value is None else "too few steps were held out"
        axes.text(0.5, 0.5, cause, ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
    if summary.explained_variance is not None:
        caption = describe_fit(summary)
        axes.text(0.02, 0.98, caption, va="top", size="small", transform=axes.transAxes)
        axes.margins(y=0.12)
    axes.set(title="Held-out steps", xlabel="critic's value", ylabel="return from that step")
