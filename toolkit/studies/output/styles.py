"""One colour for each learner, in every figure. Its variants get shades and dashes of it."""

import zlib
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb

from marlpe.studies.output.results import StudyRun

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


def styles(lines: dict[str, list[StudyRun]]) -> dict[str, dict[str, Any]]:
    """The keywords with which to draw each line."""
    families: dict[str, list[str]] = {}
    for label, (run, *_) in lines.items():
        critic = run.columns["critic"]
        family = "local, one agree" if critic == "local" and run.agrees else critic
        families.setdefault(family, []).append(label)
    found, spare = {}, list(_SPARE)
    for family, labels in families.items():
        spare = spare or list(_SPARE)
        colour = _COLOURS.get(family) or spare.pop(zlib.crc32(ascii(family).encode()) % len(spare))
        reach = min(0.55, 0.2 * (len(labels) - 1))
        for k, shade in enumerate(np.linspace(-reach, reach, len(labels))):
            mixed = (1 - abs(shade)) * np.array(to_rgb(colour)) + max(shade, 0)
            found[labels[k]] = {
                "color": mixed,
                "linestyle": _DASHES[k % len(_DASHES)],
            }
    return {label: found[label] | {"marker": mark} for label, mark in zip(lines, cycle(_MARKERS))}
