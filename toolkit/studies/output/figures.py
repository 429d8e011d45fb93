"""A study's figures: means over trials, with 95% bands."""

import io
import math
import textwrap
from itertools import product
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from marlpe._core.arrays import Floats
from marlpe.studies.output.lines import PROGRESS, arrange, short
from marlpe.studies.output.panel import Panel
from marlpe.studies.output.results import Results
from marlpe.studies.output.scales import scale
from marlpe.studies.output.styles import styles
from marlpe.studies.spec.settings import Plot
from marlpe.text import printable

_NAMES = {
    "msbe": "running MSBE",
    "projected_bellman_error": "projected Bellman error",
    "rounds": "rounds of communication",
    "messages": "messages sent",
    "floats": "floats sent",
    "env_n_agents": "agents",
}
_PANEL = (4.2, 2.9)  # inches
_LETTERS_AN_INCH = 15
_LINE: dict[str, Any] = {"linewidth": 1.3, "markersize": 5, "mec": "white", "mew": 0.4}
_MARKS = 4


def draw(results: Results, plot: Plot) -> Figure:
    panels, lines = arrange(results, plot)
    looks, cells = styles(lines), list(product(panels, plot.y or results.metrics[:1], plot.x))
    each = len(cells) // len(panels)
    n_columns = min(each if each > 1 else len(cells), 2 if len(cells) == 4 or each == 4 else 3)
    n_rows, width = math.ceil(len(cells) / n_columns), max(_PANEL[0] * n_columns, 7)
    longest = max(map(len, lines)) + 9
    abreast = max(1, min(len(lines), int(width * _LETTERS_AN_INCH / longest)))
    height = (_PANEL[1] + 0.7 * (len(cells) == 1)) * n_rows + 0.2 * math.ceil(len(lines) / abreast)
    figure = Figure(figsize=(width, height + 0.5), layout="constrained")
    title = results.settings["title"] if plot.title is None else plot.title
    figure.suptitle(textwrap.fill(_plain(title), int(width * 11)), size=11)
    alike: dict[tuple[str, str], list[tuple[Axes, Panel]]] = {}
    for k, (heading, y, x) in enumerate(cells, start=1):
        axes = figure.add_subplot(n_rows, n_columns, k)
        axes.set_title(_plain(heading), size=10)
        axes.set(xlabel=_axis_name(x), ylabel=_axis_name(y))
        shown = {id(run) for run in panels[heading] if run.trials}
        here = {label: [run for run in runs if id(run) in shown] for label, runs in lines.items()}
        alike.setdefault((x, y), []).append((axes, panel := Panel.of(here, x, y, plot)))
        _draw_lines(axes, panel, looks, x, plot)
    for (x, y), group in alike.items():  # panels that are there to be compared share their scales
        extent = np.hstack([panel.extent for _, panel in group])
        room = 0.05 * max(len(panel.notes) for _, panel in group)
        for axes, _ in group:
            scale(axes, extent, plot.log, plot.limits.get(y, np.inf), room, x not in PROGRESS)
    handles = [Line2D([], [], **look, **_LINE) for look in looks.values()]
    options = {"ncols": abreast, "frameon": False, "fontsize": 9, "handlelength": 3}
    figure.legend(handles, list(map(_plain, lines)), loc="outside lower center", **options)
    return figure


def render(results: Results, plot: Plot) -> dict[str, bytes]:
    """The figure's files, by their endings."""
    figure, files = draw(results, plot), {}
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        for ending in ("png", "pdf"):
            figure.savefig(file := io.BytesIO(), format=ending, dpi=130)
            figure.set_layout_engine(None)  # once is enough
            files[ending] = file.getvalue()
    return files


def _draw_lines(axes: Axes, panel: Panel, looks: dict[str, Any], x: str, plot: Plot) -> None:
    count = len(panel.curves)
    for k, (label, (places, mean, low, high)) in enumerate(panel.curves.items()):
        look, marks = looks[label] | _LINE, None
        if x in PROGRESS and len(places) > 1 and places[1] == places[-1]:
            look, marks = look | {"markersize": 9}, [-1]  # more samples cost it no more rounds
        elif x in PROGRESS:
            marks = _marks(np.log(places) if "x" in plot.log else places, (k + 1) / count)
        axes.plot(places, mean, **look | {"marker": None})
        axes.plot(places, mean, markevery=marks, zorder=3, **look | {"linestyle": ""})
        alpha = min(0.15, 0.5 / count)
        axes.fill_between(places, low, high, color=look["color"], alpha=alpha, linewidth=0)
    axes.grid(alpha=0.25, linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 2}
    corner: dict[str, Any] = {"ha": "right", "va": "top", "transform": axes.transAxes}
    text = "\n".join(map(_plain, panel.notes))
    axes.text(0.99, 0.99, text, size=7.5, bbox=box, in_layout=False, **corner)


def _marks(along: Floats, offset: float) -> list[int]:
    """A few points to mark, other ones for each line, so that lines that coincide all show."""
    if not len(along):
        return []
    targets = np.interp((np.arange(_MARKS) + offset) / _MARKS, (0, 1), (along[0], along[-1]))
    return list(np.searchsorted(along, targets).clip(max=len(along) - 1))


def _axis_name(name: str) -> str:
    return _NAMES.get(name) or _plain(short(name).replace("_", " "))


def _plain(text: str) -> str:
    """Users' text, which is never a formula."""
    return printable(text).replace("$", r"\$")
