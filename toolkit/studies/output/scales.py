"""The limits and ticks of a panel."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from marlpe._core.arrays import Floats

_BAND_ROOM = 1.5  # how far past the means an axis follows the bands, which may reach below zero
_MOST_TICKS = 7


def scale(
    axes: Axes, curves: Floats, log: str, ceiling: float, room: float, is_setting: bool
) -> None:
    """Fit a panel to its places, means and intervals, (4, P), with a share of `room` above."""
    places, means, lows, highs = curves[:, np.isfinite(curves[1])]
    if not len(means):
        return
    top = min(highs.max(), _BAND_ROOM * means.max(), ceiling)
    if "y" in log:
        bottom = min(max(lows.min(), means.min() / _BAND_ROOM), top)
        span = max(top / bottom, 2)
        axes.set_ylim(bottom / span**0.03, top * span ** (0.03 + room))
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, (1.03 + room) * top or 1)
    if "x" in log:
        axes.set_xscale("log")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        if axis.get_scale() != "log" or high < 4 * low:
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        elif high < 100 * low:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_formatter(_tick)
    if is_setting and len(values := np.unique(places)) <= _MOST_TICKS:
        along = np.log(values) if "x" in log else values
        if np.all(np.diff(along) > np.ptp(along) / 10):
            axes.set_xticks(values)


def _tick(value: float, _: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e6 else f"{value:g}"
