"""The limits and ticks of a panel."""

import numpy as np
from matplotlib.axes import Axes

from marlpe.drawing.ticks import set_ticks
from marlpe.studies.output.lines import PROGRESS
from marlpe.studies.output.panel import Panel
from marlpe.studies.spec.settings import Plot

# By what factor past the means an axis follows the bands, at the most.
_BAND_ROOM = 1.5
_LOG_BAND_ROOM = 30
_MARGIN = 0.03  # of the height
_NOTE_HEIGHT = 0.05
_MOST_TICKS = 7


def set_scales(axes: Axes, panels: list[Panel], x: str, y: str, plot: Plot) -> None:
    """Give the axes scales that would hold any of these panels, with its notes above."""
    points = np.hstack([panel.in_view for panel in panels])
    xs, means, lows, highs = points[:, np.isfinite(points[1])]
    if not len(means):
        axes.set(xticks=[], yticks=[])
        return
    room = _LOG_BAND_ROOM if "y" in plot.log else _BAND_ROOM
    if np.isinf(highs).all():  # one trial has no band
        lows = highs = means
    top = min(highs.max(), room * np.abs(means).max(), plot.limits.get(y, np.inf))
    above = _MARGIN + _NOTE_HEIGHT * max(len(panel.notes) for panel in panels)
    if "y" in plot.log:
        bottom = min(max(lows.min(), means.min() / room), top)
        span = max(top / bottom, 2)
        axes.set_ylim(bottom / span**_MARGIN, top * span**above)
        axes.set_yscale("log")
    else:
        bottom = min(0, max(lows.min(), room * means.min()))  # a user's metric may be negative
        span = top - bottom or 1
        axes.set_ylim(bottom - _MARGIN * span, bottom + (1 + above) * span)  # zero clears the axis
    if "x" in plot.log:
        axes.set_xscale("log")
    set_ticks(axes.xaxis, integer=x in PROGRESS)
    set_ticks(axes.yaxis)

    # A setting gets a tick at each of its values, if they are few and do not crowd each other.
    values = np.unique(xs)
    if x not in PROGRESS and len(values) <= _MOST_TICKS:
        positions = np.log(values) if "x" in plot.log else values
        if np.all(np.diff(positions) > np.ptp(positions) / 10):
            axes.set_xticks(values)
