"""Figures of comparisons, of cross-play, and over tasks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marlpe._core.arrays import Floats
from marlpe.comparisons.standings import Standing, Standings
from marlpe.estimators.intervals import Estimate
from marlpe.reports.plots import plain_text, shortened, tick_labels
from marlpe.reports.text import describe_quantity, describe_return

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_CHARACTER_WIDTH = 0.085  # in inches
_Axis = tuple[str, Sequence[str]]  # its title, and its labels


@plain_text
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


@plain_text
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
        figure.colorbar(image, label=describe_return(settings))
        is_dark = np.asarray(image.norm(matrix)) <= 0.5
        for (row, column), value in np.ndenumerate(matrix):
            ink = "white" if is_dark[row, column] else "black"
            axes.text(column, row, _cell_text(value), ha="center", va="center", color=ink)
        axes.set_xticks(range(len(column_names)), column_names, **slant)
        axes.set_yticks(range(len(row_names)), row_names)
        axes.set_title(f"Return of {shortened(whose, 24)}", size="medium")
        axes.set_xlabel(f"policy of {shortened(columns[0], 24)}")
        axes.set_ylabel(f"policy of {shortened(rows[0], 24)}")
    return figure


@plain_text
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
    for (share, low, high), colour, dashes in zip(profiles, cycle(_COLOURS), cycle(_DASHES)):
        lines += right.step(thresholds, share, where="post", color=colour, linestyle=dashes)
        if np.isfinite(low).all():
            right.fill_between(thresholds, low, high, step="post", color=colour, alpha=0.15, lw=0)
    right.set(title="Performance profile", xlabel="normalised return", ylim=(-0.02, 1.02))
    right.set_ylabel("share of runs above it")
    right.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def _draw_intervals(axes: Axes, estimates: Iterable[Estimate | None]) -> None:
    """One in each row, and in that row's colour. An infinite one is dotted from edge to edge."""
    for row, (each, colour) in enumerate(zip(estimates, cycle(_COLOURS))):
        if each is None:
            continue
        if math.isfinite(each.low):
            arms = [[each.mean - each.low], [each.high - each.mean]]
            axes.errorbar(
                each.mean, row, xerr=np.maximum(arms, 0), fmt="o", capsize=4, color=colour
            )
        else:  # a bare point would look certain
            axes.axhline(row, color=colour, linestyle=":", linewidth=1)
            axes.plot(each.mean, row, "o", color=colour)
    axes.grid(axis="x", alpha=0.3)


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


def _cell_text(value: float) -> str:
    if math.isnan(value):
        return "unknown"
    return f"{value:z.0f}" if 100 <= abs(value) < 1e6 else f"{value:z.3g}"
