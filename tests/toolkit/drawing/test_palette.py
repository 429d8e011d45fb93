"""The palette, as colour-blind readers and grey print see it."""

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from scipy.spatial.distance import pdist

from marlpe.drawing.palette import colour, line_style

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISION = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def cielab(n_colours, vision):
    rgb = np.array([to_rgb(colour(place)) for place in range(n_colours)])
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    seen = (linear @ np.transpose(VISION[vision])).clip(0, 1)
    xyz = seen @ TO_XYZ.T / TO_XYZ.sum(1)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * 841 / 108 + 4 / 29).T
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("vision", VISION)
@pytest.mark.parametrize(("n_colours", "least"), [(3, 50), (12, 15)])
def test_colours_differ_for_every_reader(vision, n_colours, least):
    assert pdist(cielab(n_colours, vision)).min() > least


@pytest.mark.parametrize(("n_colours", "least"), [(3, 25), (6, 12), (12, 6)])
def test_colours_differ_in_grey_and_from_the_paper(n_colours, least):
    lightness = cielab(n_colours, "normal")[:, :1]
    assert pdist(lightness).min() > least
    assert lightness.max() < 80


def test_dashes_and_markers_help_where_greys_are_near():
    by_lightness = cielab(12, "normal")[:, 0].argsort()
    dashes = [line_style(place)["linestyle"] for place in by_lightness]
    assert all(dashes[k] != dashes[k + 1] for k in range(11))
    assert len({line_style(place)["marker"] for place in range(12)}) == 12
    for key in ("marker", "linestyle"):
        assert len({(colour(place), line_style(place)[key]) for place in range(60)}) == 60
