"""Lines that coincide, judged by the pixels."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

from marlpe.drawing.overlaps import keep_visible
from marlpe.drawing.palette import colour, line_style

FALLING = np.array([[1, 8], [2, 4], [4, 2], [8, 1.0]])
VERTICAL = np.array([[2, 8], [2, 1.0]])
POINT = np.array([[2, 2.0]])


def drawn(curves, marked=None):
    axes = Figure(figsize=(4, 2.6), dpi=150).add_axes((0, 0, 1, 1))
    lines = [axes.plot(*each.T, **line_style(k))[0] for k, each in enumerate(curves)]
    axes.set(xscale="log", yscale="log", xlim=(0.8, 10), ylim=(0.8, 10))
    axes.set_axis_off()
    keep_visible(axes, lines, [marked] * len(curves))
    return axes


def pixels_of_each(axes, n_lines):
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3].reshape(-1, 3)
    ink = pixels[pixels.min(1) < 255] / 255
    return [(np.abs(ink - to_rgb(colour(k))).max(1) < 0.02).sum() for k in range(n_lines)]


@pytest.mark.parametrize("curve", [FALLING, VERTICAL])
@pytest.mark.parametrize("n_lines", [2, 12])
def test_equal_lines_each_get_a_fair_share_even_without_markers(curve, n_lines):
    counts = pixels_of_each(drawn([curve] * n_lines, marked=np.empty((0, 2))), n_lines)
    assert min(counts) > 0.2 * np.mean(counts)
    assert max(counts) < 1.7 * np.mean(counts)


def test_markers_of_equal_lines_lie_apart_and_on_the_line():
    axes = drawn([FALLING] * 5, marked=FALLING)
    points = np.vstack([markers.get_xydata() for markers in axes.lines[5:]])
    assert_allclose(points.prod(1), np.full(20, 8))
    assert pdist(axes.transData.transform(points)).min() > 6 * 150 / 72


def test_equal_lines_of_one_point_all_show():
    assert min(pixels_of_each(drawn([POINT] * 4, marked=POINT), 4)) > 20


def test_lines_that_only_cross_are_left_alone():
    rising = np.column_stack([FALLING[:, 0]] * 2)
    axes = drawn([FALLING, rising], marked=None)
    assert not axes.collections


def test_a_gap_in_equal_lines_stays_empty():
    broken = np.insert(FALLING, 2, [3, np.nan], axis=0)
    axes = drawn([broken] * 2)
    (turns,) = axes.collections
    for xs in (segment[:, 0] for segment in turns.get_segments()):
        assert xs.max() < 2.001 or xs.min() > 3.999


def test_a_line_that_blows_up_keeps_its_markers():
    axes = Figure().add_subplot(xlim=(0, 3), ylim=(0, 2))
    lines = axes.plot([0, 2, 3], [1, 1, 1e12], **line_style(0))
    keep_visible(axes, lines, [None])
    assert len(axes.lines[1].get_xdata()) == 4
