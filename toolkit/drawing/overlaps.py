"""Lines that stay visible where they coincide.

Where several run together, they take turns in short stretches. A marker whose place is taken moves
along its own line to a free one. No line is shifted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from marlpe._core.arrays import Flags, Floats, Integers

# Lengths are in points, on a panel of the usual size: its true size is known only after the layout.
_PANEL = np.array([280, 180])
_TURN = 7
_MARKER_ROOM = 6.5
_MARKERS_A_LINE = 4
_FAR = 2_000
_MOST_STEPS = 20_000


class _Trace(NamedTuple):
    """The part of a line that is in view, at steps of about one point."""

    data: Floats  # (steps, 2), in the coordinates of the data
    places: Floats  # (steps, 2), on the panel
    lengths: Floats  # (steps,), along the line


def keep_visible(axes: Axes, lines: Sequence[Line2D], marked: Sequence[Floats | None]) -> None:
    """Redraw the lines' markers, and the stretches that they share. The limits must be final.

    For each line, `marked` has the (n, 2) points that get a marker, or `None` for a few anywhere.
    """
    traces = [_trace(axes, line) for line in lines]
    _take_turns(axes, lines, traces)
    taken = np.empty((0, 2))
    for k, (line, trace, points) in enumerate(zip(lines, traces, marked, strict=True)):
        if points is None:
            points = _spread_along(trace, offset=(k + 0.5) / len(lines))
        taken = _mark(axes, line, trace, points, taken)


def _on_panel(axes: Axes, data: Floats) -> Floats:
    """Where points of the data lie, without those that are not finite."""
    finite = data[np.isfinite(data).all(1)]
    return (axes.transData - axes.transAxes).transform(finite) * _PANEL


def _trace(axes: Axes, line: Line2D) -> _Trace:
    vertices = np.asarray(line.get_path().vertices)
    is_finite = np.isfinite(vertices).all(1)
    corners = _on_panel(axes, vertices).clip(-_FAR, _FAR)  # or a blow-up would take all the steps
    if not len(corners):
        return _Trace(corners, corners, np.empty(0))
    along = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
    lengths = np.linspace(0, along[-1], min(int(along[-1]), _MOST_STEPS) + 1)
    places = np.column_stack([np.interp(lengths, along, each) for each in corners.T])

    is_before_gap = np.append(np.diff(np.flatnonzero(is_finite)) > 1, False)
    is_in_gap = is_before_gap[np.searchsorted(along, lengths, side="right") - 1]
    is_kept = ((places >= 0) & (places <= _PANEL)).all(1) & ~is_in_gap
    data = (axes.transData - axes.transAxes).inverted().transform(places[is_kept] / _PANEL)
    return _Trace(data, places[is_kept], lengths[is_kept])


def _take_turns(axes: Axes, lines: Sequence[Line2D], traces: list[_Trace]) -> None:
    """Paint over each line, where it hides earlier ones, with all of their colours in turn."""
    covers = np.array([_cover(trace) for trace in traces])
    segments = []
    colours = []
    for k, trace in enumerate(traces):
        column, row = trace.places.round().astype(int).T
        is_here = covers[: k + 1, column, row]  # (lines so far, steps)
        n_here = is_here.sum(0)
        turn = trace.lengths // _TURN % n_here
        owner = (is_here.cumsum(0) > turn).argmax(0)
        for steps in _shared_stretches(trace, n_here > 1):
            for part in np.split(steps, np.flatnonzero(np.diff(owner[steps])) + 1):
                segments.append(trace.data[part[0] : min(part[-1] + 1, steps[-1]) + 1])
                colours.append(lines[owner[part[0]]].get_color())
    if segments:
        width = lines[0].get_linewidth()
        turns = LineCollection(segments, colors=colours, linewidths=width, zorder=2.5)
        axes.add_collection(turns, autolim=False)


def _cover(trace: _Trace) -> Flags:
    """For each square point of the panel, whether the line passes through it or just by."""
    cover = np.zeros(_PANEL + 2, bool)
    column, row = trace.places.round().astype(int).T
    for right, up in ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)):
        cover[column + right, row + up] = True
    return cover


def _shared_stretches(trace: _Trace, is_shared: Flags) -> list[Integers]:
    """The steps of each unbroken stretch that is longer than a mere crossing."""
    steps = np.flatnonzero(is_shared)
    is_break = np.diff(trace.lengths[steps]) > 2
    return [part for part in np.split(steps, np.flatnonzero(is_break) + 1) if len(part) > 2 * _TURN]


def _spread_along(trace: _Trace, offset: float) -> Floats:
    """A few points of a line, at equal distances. Noise that goes up and down adds no distance."""
    if not len(trace.data):
        return trace.data
    reach = np.maximum.accumulate(np.abs(trace.places - trace.places[0])).sum(1)
    shares = (np.arange(_MARKERS_A_LINE) + offset) / _MARKERS_A_LINE
    return trace.data[np.unique(np.searchsorted(reach, shares * reach[-1]))]


def _mark(axes: Axes, line: Line2D, trace: _Trace, points: Floats, taken: Floats) -> Floats:
    """Move a line's markers to these points, or near them, and give all places that are taken."""
    points = points[np.isfinite(points).all(1)]
    is_free = _distances(trace.places, taken).min(1, initial=np.inf) > _MARKER_ROOM
    n_beneath = (_distances(_on_panel(axes, points), taken) < _MARKER_ROOM / 2).sum(1)
    (markers,) = axes.plot([], [], zorder=3)
    markers.update_from(line)
    markers.set(linestyle="none", label="_markers")
    line.set_marker("none")
    if is_free.any():
        nearest = _distances(_on_panel(axes, points), trace.places[is_free]).argmin(1)
        points = np.where(n_beneath[:, None] > 0, trace.data[is_free][nearest], points)
    elif n_beneath.any():  # the line is too short, so its markers go around the others
        size = line.get_markersize() + 4 * n_beneath.max()
        markers.set(ms=size, mfc="none", mec=line.get_color(), mew=line.get_linewidth())
    markers.set_data(points.T)
    return np.vstack([taken, _on_panel(axes, points)])


def _distances(places: Floats, others: Floats) -> Floats:
    return np.linalg.norm(places[:, None] - others, axis=2)
