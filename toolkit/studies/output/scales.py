"""The limits and ticks of a panel."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from marlpe.studies.output.lines import PROGRESS
from marlpe.studies.output.panel import Panel
from marlpe.studies.spec.settings import Plot

_BAND_ROOM = 1.5  # how far past the means an axis follows the bands, which may reach below zero
_MARGIN = 0.03  # of the height
_NOTE_HEIGHT = 0.05
_MOST_TICKS = 7


def set_scales(axes: Axes, panels: list[Panel], x: str, y: str, plot: Plot) -> None:
    """Give the axes scales that would hold any of these panels, with its notes above."""
    points = np.hstack([panel.in_view for panel in panels])
    xs, means, lows, highs = points[:, np.isfinite(points[1])]
    if not len(means):
        return
    top = min(highs.max(), _BAND_ROOM * means.max(), plot.limits.get(y, np.inf))
    above = _MARGIN + _NOTE_HEIGHT * max(len(panel.notes) for panel in panels)
    if "y" in plot.log:
        bottom = min(max(lows.min(), means.min() / _BAND_ROOM), top)
        span = max(top / bottom, 2)
        axes.set_ylim(bottom / span**_MARGIN, top * span**above)
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, (1 + above) * top or 1)
    if "x" in plot.log:
        axes.set_xscale("log")
    _set_ticks(axes.xaxis)
    _set_ticks(axes.yaxis)

    # A setting gets a tick at each of its values, if they are few and do not crowd each other.
    values = np.unique(xs)
    if x not in PROGRESS and len(values) <= _MOST_TICKS:
        positions = np.log(values) if "x" in plot.log else values
        if np.all(np.diff(positions) > np.ptp(positions) / 10):
            axes.set_xticks(values)


def _set_ticks(axis: Axis) -> None:
    """Round numbers, also on a logarithmic axis that spans too little for powers of ten."""
    low, high = axis.get_view_interval()
    if axis.get_scale() != "log" or high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    elif high < 100 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(_tick_label)


def _tick_label(value: float, _: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e6 else f"{value:g}"
