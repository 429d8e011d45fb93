"""Colours, dashes and markers that tell lines apart, also in grey print and for the colour-blind.

The colours come from a search for the largest least distance under protanopia, deuteranopia and
tritanopia, at fixed lightnesses. Their order makes the first few differ the most: in CIE lightness,
the first three are 25 apart, the first six 12, and all twelve 6.
"""

from typing import Any

_COLOURS = (
    "#0071b0",  # blue
    "#e8a200",  # orange
    "#000000",
    "#75193f",  # wine
    "#00a075",  # green
    "#011072",  # navy
    "#6e536d",  # plum
    "#3ed1fb",  # sky
    "#a67203",  # ochre
    "#235801",  # forest
    "#b495b0",  # mauve
    "#2e320c",  # olive
)
# Lengths of ink and of gap. Colours that are next to each other in lightness get unlike dashes.
_DASHES = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2)), (0, (2.5, 1.5)))
_MARKERS = "os^Dv*PX<>pd"
_MARKER_SIZES = {
    "*": 9,
    "p": 7,
    "P": 7,
    "X": 7,
    "D": 5,
    "s": 5.5,
}  # so that all look about as large
N_COLOURS = len(_COLOURS)


def colour(place: int) -> str:
    return _COLOURS[place % N_COLOURS]


def line_style(place: int) -> dict[str, Any]:
    """The keywords with which to draw a line. A colour comes back with other dashes and markers."""
    marker = _MARKERS[(place + place // N_COLOURS) % len(_MARKERS)]
    return {
        "color": colour(place),
        "linestyle": _DASHES[place % len(_DASHES)],
        "linewidth": 1.4,
        "marker": marker,
        "markersize": _MARKER_SIZES.get(marker, 6),
        "markeredgecolor": "white",
        "markeredgewidth": 0.4,
    }


def band_style(place: int, n_bands: int) -> dict[str, Any]:
    """The keywords for a line's interval. The more there are, the fainter."""
    return {"color": colour(place), "alpha": min(0.15, 0.5 / n_bands), "linewidth": 0}
