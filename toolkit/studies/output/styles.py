"""One colour for each learner, in every figure. Its variants get shades and dashes of it."""

import zlib
from collections import defaultdict
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb

from marlpe.studies.output.runs import StudyRun

_COLOURS = {
    "lstd": "#000000",
    "consensus": "#e69f00",
    "local": "#0072b2",
    "local, one agree": "#e7298a",
    "batch": "#009e73",
    "primal-dual": "#7b3294",
    "tracking": "#d7301f",
    "corrected": "#8c510a",
    "push-sum": "#999900",
    "tdc": "#808080",
}
_SPARE = ("#17becf", "#f781bf", "#4d4dff", "#66c21e", "#ff7f50", "#2f4f4f", "#b30059")
_DASHES = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2)))
_MARKERS = "osD^v<>ph8"
_COMMON = {"linewidth": 1.3, "markersize": 5, "markeredgecolor": "white", "markeredgewidth": 0.4}


def line_styles(by_line: dict[str, list[StudyRun]]) -> dict[str, dict[str, Any]]:
    """For each line, the keywords with which to draw it."""
    families = defaultdict(list)
    for label, (run, *_) in by_line.items():
        critic = run.columns["critic"]
        family = "local, one agree" if critic == "local" and run.agrees else critic
        families[family].append(label)
    styles: dict[str, dict[str, Any]] = {
        label: {"marker": marker, **_COMMON} for label, marker in zip(by_line, cycle(_MARKERS))
    }
    spare: list[str] = []
    for family, labels in families.items():
        spare = spare or list(_SPARE)
        # The user's own critic picks by its name, so that it too tends to keep its colour.
        colour = _COLOURS.get(family) or spare.pop(zlib.crc32(ascii(family).encode()) % len(spare))
        for label, shade, dashes in zip(labels, _shades(colour, len(labels)), cycle(_DASHES)):
            styles[label] |= {"color": shade, "linestyle": dashes}
    return styles


def _shades(colour: str, count: int) -> list[Any]:
    """A colour mixed with ever less black, and then with ever more white."""
    most = min(0.55, 0.2 * (count - 1))
    rgb = np.array(to_rgb(colour))
    return [(1 - abs(white)) * rgb + max(white, 0) for white in np.linspace(-most, most, count)]
