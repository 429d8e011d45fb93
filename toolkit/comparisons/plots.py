"""Figures of comparisons, of cross-play, and over tasks."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marlpe._core.arrays import Floats
from marlpe.comparisons.standings import Standing, Standings
from marlpe.estimators.intervals import Estimate
from marlpe.reports.plots import plain_text
from marlpe.reports.text import describe_quantity, describe_return
from marlpe.text import printable

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_Axis = tuple[str, Sequence[str]]  # its title, and its labels


@plain_text
def comparison_figure(standings: Standings) -> Figure:
    """For each team a row: the policies' episode returns, and their differences from the first."""
    settings = standings.settings
    n_teams = len(standings.by_team)
    n_policies = len(next(iter(standings.by_team.values())))
    height = 0.6 + n_teams * (1.1 + 0.3 * n_policies)
    figure = Figure(figsize=(9, height), layout="constrained")
    figure.suptitle(printable(f"{settings['env']}, {describe_quantity(settings)}"))
    rows = figure.subplots(n_teams, 2, sharey=True, squeeze=False)
    for (left, right), (team, of_team) in zip(rows, standings.by_team.items(), strict=True):
        quantity = describe_return(settings) + ("" if team is None else f" of team {team}")
        _draw_intervals(left, [each.episode_return for each in of_team])
        _draw_training_seeds(left, of_team)
        _name_rows(left, [each.policy for each in of_team])
        left.set_xlabel(printable(quantity))
        _draw_intervals(right, [each.difference for each in of_team])
        right.axvline(0, color="black", linewidth=0.8)
        right.set_xlabel(printable(f"the same, minus that under {of_team[0].policy}"))
    return figure


@plain_text
def cross_play_figure(
    settings: dict[str, Any], matrices: Mapping[str, Floats], rows: _Axis, columns: _Axis
) -> Figure:
    """A heat map of each matrix, with its numbers."""
    n_rows, n_columns = next(iter(matrices.values())).shape
    size = (len(matrices) * (2.4 + 0.7 * n_columns), 1.8 + 0.5 * n_rows)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(printable(settings["env"]))
    panels = figure.subplots(1, len(matrices), squeeze=False)[0]
    for axes, (whose, matrix) in zip(panels, matrices.items(), strict=True):
        image = axes.imshow(matrix, cmap="viridis", aspect="auto")
        figure.colorbar(image, label=describe_return(settings))
        for (row, column), value in np.ndenumerate(matrix):
            ink = "black" if image.norm(value) > 0.5 else "white"
            text = f"{value:z.0f}" if abs(value) >= 100 else f"{value:z.3g}"
            axes.text(column, row, text, ha="center", va="center", color=ink)
        slant: dict[str, Any] = {}
        if max(map(len, columns[1])) > 7:
            slant = {"rotation": 30, "ha": "right"}
        axes.set_xticks(range(n_columns), map(printable, columns[1]), **slant)
        axes.set_yticks(range(n_rows), map(printable, rows[1]))
        axes.set_title(printable(f"Return of {whose}"), size="medium")
        axes.set_xlabel(printable(f"policy of {columns[0]}"))
        axes.set_ylabel(printable(f"policy of {rows[0]}"))
    return figure


@plain_text
def aggregate_figure(
    iqm: Mapping[str, Estimate],
    thresholds: Floats,
    profiles: Sequence[Floats],
    improvements: Mapping[str, Estimate],
) -> Figure:
    """`profiles` are each policy's (3, thresholds), and `improvements` are on the first."""
    names = list(iqm)
    figure = Figure(figsize=(10, max(2.8, 1 + 0.3 * len(names))), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=(1, 1, 1.3))

    _draw_intervals(left, list(iqm.values()))
    _name_rows(left, names)
    left.set(title="Interquartile mean", xlabel="normalised return")

    _draw_intervals(middle, [improvements.get(name) for name in names])
    middle.axvline(0.5, color="black", linewidth=0.8)
    middle.set(title="Chance of improvement", xlim=(-0.03, 1.03), yticks=[], ylim=left.get_ylim())
    middle.set_xlabel(printable(f"chance to beat {names[0]}"))

    lines = []
    for (share, low, high), colour, dashes in zip(profiles, cycle(_COLOURS), cycle(_DASHES)):
        lines += right.step(thresholds, share, where="post", color=colour, linestyle=dashes)
        if np.isfinite(low).all():
            right.fill_between(thresholds, low, high, step="post", color=colour, alpha=0.15, lw=0)
    right.set(title="Performance profile", xlabel="normalised return", ylim=(-0.02, 1.02))
    right.set_ylabel("share of runs above it")
    labels = list(map(printable, names))
    right.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def _draw_intervals(axes: Axes, estimates: Iterable[Estimate | None]) -> None:
    """One in each row, and in that row's colour."""
    for row, (each, colour) in enumerate(zip(estimates, cycle(_COLOURS))):
        if each is not None:
            arms = np.nan_to_num([[each.mean - each.low], [each.high - each.mean]], posinf=0)
            axes.errorbar(each.mean, row, xerr=arms, fmt="o", capsize=4, color=colour)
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
    axes.set_yticks(range(len(names)), map(printable, names))
    axes.set_ylim(len(names) - 0.5, -0.5)
