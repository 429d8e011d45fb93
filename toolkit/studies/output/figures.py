"""A study's figures: means over trials, with 95% bands."""

import io
import math
import textwrap
from collections import defaultdict
from itertools import product
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from marlpe._core.arrays import Floats
from marlpe.studies.output.lines import PROGRESS, Arrangement, without_prefix
from marlpe.studies.output.panel import Panel, make_panel
from marlpe.studies.output.scales import set_scales
from marlpe.studies.output.styles import line_styles
from marlpe.studies.spec.settings import Plot
from marlpe.text import printable

_AXIS_NAMES = {
    "msbe": "running MSBE",
    "projected_bellman_error": "projected Bellman error",
    "rounds": "rounds of communication",
    "messages": "messages sent",
    "floats": "floats sent",
    "env_n_agents": "agents",
}
_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": 9, "handlelength": 3}
_MARKERS_A_LINE = 4


def draw(arrangement: Arrangement, plot: Plot, title: str) -> Figure:
    by_heading, by_line, metrics = arrangement
    styles = line_styles(by_line)
    figure, all_axes = _blank_figure(len(by_heading), len(metrics) * len(plot.x), styles, title)
    comparable = defaultdict(list)  # panels with the same x and y share their scales
    for axes, (heading, y, x) in zip(all_axes, product(by_heading, metrics, plot.x), strict=True):
        axes.set_title(_escaped(heading), size=10)
        axes.set(xlabel=_axis_name(x), ylabel=_axis_name(y))
        here = {id(run) for run in by_heading[heading] if run.trials}
        lines = {label: [run for run in runs if id(run) in here] for label, runs in by_line.items()}
        panel = make_panel(lines, x, y, plot)
        _draw_lines(axes, panel, styles, x, plot)
        _write_notes(axes, panel.notes)
        comparable[x, y].append((axes, panel))
    for (x, y), group in comparable.items():
        for axes, _ in group:
            set_scales(axes, [panel for _, panel in group], x, y, plot)
    return figure


def as_files(figure: Figure) -> dict[str, bytes]:
    """The contents of a figure's files, by their endings."""
    files = {}
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        for ending in ("png", "pdf"):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=ending, dpi=130)
            figure.set_layout_engine(None)  # once is enough
            files[ending] = buffer.getvalue()
    return files


def _blank_figure(
    n_headings: int, panels_each: int, styles: dict[str, Any], title: str
) -> tuple[Figure, list[Axes]]:
    """A figure with its title, its legend, and empty panels. Sizes are in inches."""
    n_panels = n_headings * panels_each
    in_a_row = panels_each if panels_each > 1 else n_panels
    n_columns = min(in_a_row, 2 if 4 in (n_panels, panels_each) else 3)  # four make a square
    n_rows = math.ceil(n_panels / n_columns)
    width = max(4.2 * n_columns, 7)
    label_width = max(map(len, styles)) + 9  # in letters, of which an inch holds 15
    legend_columns = max(1, min(len(styles), int(width * 15 / label_width)))
    legend_height = 0.2 * math.ceil(len(styles) / legend_columns)
    panel_height = 3.6 if n_panels == 1 else 2.9

    figure = Figure((width, panel_height * n_rows + legend_height + 0.5), layout="constrained")
    figure.suptitle(textwrap.fill(_escaped(title), int(width * 11)), size=11)
    handles = [Line2D([], [], **style) for style in styles.values()]
    labels = list(map(_escaped, styles))
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns, **_LEGEND)
    return figure, [figure.add_subplot(n_rows, n_columns, k + 1) for k in range(n_panels)]


def _draw_lines(axes: Axes, panel: Panel, styles: dict[str, Any], x: str, plot: Plot) -> None:
    n_lines = len(panel.lines)
    band: dict[str, Any] = {"alpha": min(0.15, 0.5 / max(n_lines, 1)), "linewidth": 0}
    for k, (label, (xs, mean, low, high)) in enumerate(panel.lines.items(), start=1):
        style = styles[label]
        if x not in PROGRESS:
            marked = None  # all
        elif len(xs) > 1 and xs[1] == xs[-1]:  # vertical: more samples cost it no more rounds
            style = style | {"markersize": 9}
            marked = [-1]
        else:
            marked = _points_to_mark(np.log(xs) if "x" in plot.log else xs, k / n_lines)
        axes.plot(xs, mean, **style | {"marker": None})
        axes.plot(xs, mean, markevery=marked, zorder=3, **style | {"linestyle": ""})
        axes.fill_between(xs, low, high, color=style["color"], **band)
    axes.grid(alpha=0.25, linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)


def _write_notes(axes: Axes, notes: list[str]) -> None:
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 2}
    corner: dict[str, Any] = {"ha": "right", "va": "top", "transform": axes.transAxes}
    text = "\n".join(map(_escaped, notes))
    axes.text(0.99, 0.99, text, size=7.5, bbox=box, in_layout=False, **corner)


def _points_to_mark(xs: Floats, offset: float) -> list[int]:
    """A few evenly spaced points. Each line has its own offset, so that equal lines all show."""
    if not len(xs):
        return []
    shares = (np.arange(_MARKERS_A_LINE) + offset) / _MARKERS_A_LINE
    targets = np.interp(shares, (0, 1), (xs[0], xs[-1]))
    return list(np.searchsorted(xs, targets).clip(max=len(xs) - 1))


def _axis_name(name: str) -> str:
    return _AXIS_NAMES.get(name) or _escaped(without_prefix(name).replace("_", " "))


def _escaped(text: str) -> str:
    """Users' text, which is never a formula."""
    return printable(text).replace("$", r"\$")
