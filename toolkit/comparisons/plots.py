"""Figures of comparisons, of cross-play, and over tasks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marlpe._core.arrays import Floats
from marlpe.comparisons.standings import Standing, Standings
from marlpe.drawing.lettering import lettered
from marlpe.drawing.overlaps import keep_visible
from marlpe.drawing.palette import band_style, colour, line_style
from marlpe.drawing.ticks import set_ticks
from marlpe.estimators.intervals import Estimate
from marlpe.reports.plots import shortened, tick_labels
from marlpe.reports.text import describe_quantity, describe_return

_CHARACTER_WIDTH = 0.085  # in inches
_LEGEND: dict[str, Any] = {"frameon": False, "handlelength": 3}
_Axis = tuple[str, Sequence[str]]  # its title, and its labels


@lettered
def comparison_figure(standings: Standings) -> Figure:
    """For each team a row: the policies' returns, and their differences from the first."""
    settings = standings.settings
    n_teams = len(standings.by_team)
    names = tick_labels(each.policy for each in next(iter(standings.by_team.values())))
    height = 0.6 + n_teams * (1.1 + 0.3 * len(names))
    figure = Figure(figsize=(8.5 + _width(names), height), layout="constrained")
    figure.suptitle(f"{shortened(settings['env'])}, {describe_quantity(settings)}")
    rows = figure.subplots(n_teams, 2, sharey=True, squeeze=False)
    for (left, right), (team, of_team) in zip(rows, standings.by_team.items(), strict=True):
        whose = "" if team is None else f" of team {shortened(team, 24)}"
        _draw_intervals(left, [each.score for each in of_team])
        _draw_training_seeds(left, of_team)
        _name_rows(left, names)
        left.set_xlabel(standings.quantity + whose)
        _draw_intervals(right, [each.difference for each in of_team])
        right.axvline(0, color="black", linewidth=0.8)
        right.set_xlabel(f"the same, minus that under {shortened(names[0], 24)}")
    return figure


@lettered
def cross_play_figure(
    settings: dict[str, Any], matrices: Mapping[str, Floats], rows: _Axis, columns: _Axis
) -> Figure:
    """A heat map of each matrix, with its numbers."""
    row_names = tick_labels(rows[1])
    column_names = tick_labels(columns[1])
    width = 2.2 + _width(row_names) + 0.7 * len(column_names)
    height = 1.8 + 0.5 * len(row_names)
    slant: dict[str, Any] = {}
    if max(map(len, column_names)) > 7:
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        width += _width(column_names) / 2
        height += _width(column_names) * 0.7
    n_across = min(len(matrices), 3)
    n_down = math.ceil(len(matrices) / n_across)
    figure = Figure(figsize=(n_across * width, n_down * height), layout="constrained")
    figure.suptitle(shortened(settings["env"]))
    panels = [figure.add_subplot(n_down, n_across, 1 + place) for place in range(len(matrices))]
    for axes, (whose, matrix) in zip(panels, matrices.items(), strict=True):
        image = axes.imshow(matrix, cmap="viridis", aspect="auto")
        scale = figure.colorbar(image, label=describe_return(settings))
        set_ticks(scale.ax.yaxis)
        is_dark = np.asarray(image.norm(matrix)) <= 0.5
        cell_format = _cell_format(matrix)
        for (row, column), value in np.ndenumerate(matrix):
            text = "unknown" if math.isnan(value) else format(value, cell_format)
            ink = "white" if is_dark[row, column] else "black"
            axes.text(column, row, text, ha="center", va="center", color=ink)
        axes.set_xticks(range(len(column_names)), column_names, **slant)
        axes.set_yticks(range(len(row_names)), row_names)
        axes.set_title(f"Return of {shortened(whose, 24)}", size="medium")
        axes.set_xlabel(f"policy of {shortened(columns[0], 24)}")
        axes.set_ylabel(f"policy of {shortened(rows[0], 24)}")
    return figure


@lettered
def aggregate_figure(
    iqm: Mapping[str, Estimate],
    thresholds: Floats,
    profiles: Sequence[Floats],
    improvements: Mapping[str, Estimate],
) -> Figure:
    """`profiles` are each policy's (3, thresholds), and `improvements` are on the first."""
    names = tick_labels(iqm)
    size = (9 + 2 * _width(names), max(2.8, 1 + 0.3 * len(names)))  # the legend has them too
    figure = Figure(figsize=size, layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=(1, 1, 1.3))

    _draw_intervals(left, list(iqm.values()))
    _name_rows(left, names)
    left.set(title="Interquartile mean", xlabel="normalised return")

    _draw_intervals(middle, [improvements.get(name) for name in iqm])
    middle.axvline(0.5, color="black", linewidth=0.8)
    middle.set(title="Chance of improvement", xlim=(-0.03, 1.03), yticks=[], ylim=left.get_ylim())
    middle.set_xlabel(f"chance to beat {shortened(names[0], 18)}")

    lines = []
    for place, (share, low, high) in enumerate(profiles):
        lines += right.step(thresholds, share, where="post", **line_style(place))
        if np.isfinite(low).all():
            band = band_style(place, len(profiles))
            right.fill_between(thresholds, low, high, step="post", **band)
    right.set(title="Performance profile", xlabel="normalised return", ylim=(-0.02, 1.02))
    right.set_ylabel("share of runs above it")
    set_ticks(right.xaxis)
    set_ticks(right.yaxis)
    right.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), **_LEGEND)
    keep_visible(right, lines, [None] * len(lines))
    return figure


def _draw_intervals(axes: Axes, estimates: Iterable[Estimate | None]) -> None:
    """One in each row, and in that row's colour. An infinite one is dotted from edge to edge."""
    for row, each in enumerate(estimates):
        if each is None:
            continue
        if math.isfinite(each.low):
            arms = np.maximum([[each.mean - each.low], [each.high - each.mean]], 0)
            axes.errorbar(each.mean, row, xerr=arms, fmt="o", capsize=4, color=colour(row))
        else:  # a bare point would look certain
            axes.axhline(row, color=colour(row), linestyle=":", linewidth=1)
            axes.plot(each.mean, row, "o", color=colour(row))
    axes.grid(axis="x", alpha=0.3)
    set_ticks(axes.xaxis)


def _draw_training_seeds(axes: Axes, standings: list[Standing]) -> None:
    for row, each in enumerate(standings):
        if each.by_training_seed is not None:
            rows = np.full(len(each.by_training_seed), row + 0.25)
            (marks,) = axes.plot(each.by_training_seed, rows, "|", color="grey")
            marks.set_label("one training seed")
    if labelled := axes.get_legend_handles_labels()[0]:
        figure: Any = axes.figure
        figure.legends.clear()  # one serves all teams
        figure.legend(handles=labelled[:1], loc="outside lower left", frameon=False)


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)


def _width(labels: Sequence[str]) -> float:
    """That of the longest, in inches."""
    return _CHARACTER_WIDTH * max(map(len, labels))


def _cell_format(matrix: Floats) -> str:
    """One format for all cells, in which the largest has three significant digits or more."""
    known = matrix[np.isfinite(matrix)]
    largest = np.abs(known).max(initial=0)
    if largest and not 1e-3 <= largest < 1e6:
        return "z.2e"
    are_whole = (known == known.round()).all()
    decimals = 0 if are_whole else max(0, 2 - math.floor(math.log10(largest)))
    return f"z.{decimals}f"
