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
from marlpe.drawing.lettering import drawable, lettered
from marlpe.drawing.overlaps import keep_visible
from marlpe.drawing.palette import N_COLOURS, band_style, line_style
from marlpe.studies.output.lines import PROGRESS, arrange, without_prefix
from marlpe.studies.output.panel import Panel, make_panel
from marlpe.studies.output.runs import StudyRun, label_before_tuning
from marlpe.studies.output.scales import set_scales
from marlpe.studies.spec.settings import Plot

_AXIS_NAMES = {
    "msbe": "running MSBE",
    "projected_bellman_error": "projected Bellman error",
    "rounds": "rounds of communication",
    "messages": "messages sent",
    "floats": "floats sent",
    "bits": "bits sent",
    "network_bits": "bits for each number",
    "network_n_liars": "liars",
    "env_n_agents": "agents",
}
_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": 9, "handlelength": 3}
_LETTERS_AN_INCH = 15  # in a legend
_HANDLE_LETTERS = 9  # the room that a legend's line takes
_PANEL_LETTERS = 48  # in a heading


@lettered
def draw(runs: list[StudyRun], measured: list[str], plot: Plot, title: str) -> Figure:
    arrangement = arrange(runs, measured, plot)
    by_heading, by_x, metrics = arrangement
    places = _places_in_palette(arrangement.by_line, runs)
    figure, all_axes = _blank_figure(len(by_heading), len(metrics) * len(plot.x), places, title)
    comparable = defaultdict(list)  # panels with the same x and y share their scale of y
    for axes, (heading, y, x) in zip(all_axes, product(by_heading, metrics, plot.x), strict=True):
        axes.set_title(textwrap.fill(drawable(heading), _PANEL_LETTERS), size=10)
        axes.set(xlabel=_axis_name(x), ylabel=_axis_name(y))
        here = {id(run) for run in by_heading[heading] if run.trials}
        lines = {label: [run for run in line if id(run) in here] for label, line in by_x[x].items()}
        comparable[x, y].append((axes, make_panel(lines, x, y, plot)))
    for (x, y), group in comparable.items():
        for axes, panel in group:
            drawn = _draw_lines(axes, panel, places)
            set_scales(axes, [each for _, each in group], x, y, plot)
            keep_visible(axes, drawn, [_points_to_mark(line, x) for line in drawn])
            _write_notes(axes, panel.notes)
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


def _places_in_palette(by_line: dict[str, list[StudyRun]], runs: list[StudyRun]) -> dict[str, int]:
    """Where each line is one learner, that looks the same in all of the study's figures."""
    learners = list(dict.fromkeys(label_before_tuning(run, "learner") for run in runs))
    shown = [{label_before_tuning(run, "learner") for run in line} for line in by_line.values()]
    places = [learners.index(learner) for each in shown for learner in each]
    is_one_to_one = len(places) == len(set(places)) == len(by_line)
    if is_one_to_one and len(learners) <= N_COLOURS:
        return dict(zip(by_line, places, strict=True))
    return {label: place for place, label in enumerate(by_line)}


def _blank_figure(
    n_headings: int, panels_each: int, places: dict[str, int], title: str
) -> tuple[Figure, list[Axes]]:
    """A figure with its title, its legend, and empty panels. Sizes are in inches."""
    n_panels = n_headings * panels_each
    in_a_row = panels_each if panels_each > 1 else n_panels
    n_columns = min(in_a_row, 2 if 4 in (n_panels, panels_each) else 3)  # four make a square
    n_rows = math.ceil(n_panels / n_columns)
    width = max(4.2 * n_columns, 7)
    n_letters = int(width * _LETTERS_AN_INCH)
    labels = [textwrap.fill(drawable(label), n_letters - 2 * _HANDLE_LETTERS) for label in places]
    label_lines = "\n".join(labels).split("\n")
    label_width = max(map(len, label_lines)) + _HANDLE_LETTERS
    legend_columns = min(len(labels), n_letters // label_width)
    legend_height = 0.2 * math.ceil(len(label_lines) / legend_columns)
    panel_height = 3.6 if n_panels == 1 else 2.9

    figure = Figure((width, panel_height * n_rows + legend_height + 0.5), layout="constrained")
    figure.suptitle(textwrap.fill(drawable(title), int(width * 11)), size=11)
    handles = [Line2D([], [], **line_style(place)) for place in places.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns, **_LEGEND)
    return figure, [figure.add_subplot(n_rows, n_columns, k + 1) for k in range(n_panels)]


def _draw_lines(axes: Axes, panel: Panel, places: dict[str, int]) -> list[Line2D]:
    drawn = []
    for label, (xs, mean, low, high) in panel.lines.items():
        drawn += axes.plot(xs, mean, label=label, **line_style(places[label]))
        axes.fill_between(xs, low, high, **band_style(places[label], len(panel.lines)))
    axes.grid(alpha=0.25, linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)
    return drawn


def _points_to_mark(line: Line2D, x: str) -> Floats | None:
    """Each value of a setting, the end of a vertical line, or `None` for a few anywhere."""
    points = np.asarray(line.get_xydata())
    if x not in PROGRESS:
        return points
    is_vertical = len(points) > 1 and points[1, 0] == points[-1, 0]  # samples cost it no rounds
    return points[-1:] if is_vertical else None


def _write_notes(axes: Axes, notes: list[str]) -> None:
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 2}
    corner: dict[str, Any] = {"ha": "right", "va": "top", "transform": axes.transAxes}
    text = "\n".join(map(drawable, notes))
    axes.text(0.99, 0.99, text, size=7.5, bbox=box, in_layout=False, **corner)


def _axis_name(name: str) -> str:
    return _AXIS_NAMES.get(name) or drawable(without_prefix(name).replace("_", " "))
