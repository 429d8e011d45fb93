"""The labels of ticks."""

import pytest
from matplotlib.figure import Figure

from marlpe.drawing.ticks import set_ticks


@pytest.mark.parametrize(
    ("scale", "low", "high", "expected"),
    [
        ("log", 5e-4, 2, "0.001 0.01 0.1 1"),
        ("log", 1e-4, 0.1, "0.0001 0.001 0.01 0.1"),
        ("log", 5e-6, 2e-3, "10^-5 10^-4 10^-3"),
        ("log", 5e3, 2e6, "10^4 10^5 10^6"),
        ("log", 4e-5, 3e-4, "5x10^-5 1x10^-4 2x10^-4"),
        ("log", 0.01, 0.03, "0.010 0.015 0.020 0.025 0.030"),
        ("linear", -0.5, 0.5, "-0.4 -0.2 0.0 0.2 0.4"),
        ("linear", 0, 10_000, "0 2,000 4,000 6,000 8,000 10,000"),
        ("linear", 0, 2e6, "0 0.5x10^6 1.0x10^6 1.5x10^6 2.0x10^6"),
        ("linear", 1000, 1000.02, "1,000.000 1,000.005 1,000.010 1,000.015 1,000.020"),
    ],
)
def test_an_axis_has_one_format(scale, low, high, expected):
    axes = Figure().add_subplot(yscale=scale, ylim=(low, high))
    set_ticks(axes.yaxis)
    labels = [each for each in axes.get_yticklabels() if low <= each.get_position()[1] <= high]
    text = " ".join(label.get_text() for label in labels)
    text = text.replace(r"\mathdefault", "").replace(r"\times", "x").replace("\u2212", "-")
    assert text.translate(dict.fromkeys(map(ord, "${}"))) == expected
