"""Ticks at round numbers, which have one format along an axis."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axis import Axis

_LEAST_PLAIN = 1e-4
_MOST_PLAIN = 1e6
_MOST_DECIMALS = 15
_ROUNDING = 1e-4  # of the distance between ticks


def set_ticks(axis: Axis, integer: bool = False) -> None:
    """A logarithmic axis must have its limits, which may span too little for powers of ten."""
    low, high = axis.get_view_interval()
    if axis.get_scale() != "log" or high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=integer))
    elif high < 100 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(_OneFormat())
    for tick in axis.get_major_ticks():  # unlike users' names, these may be formulas
        tick.label1.set_parse_math(True)
        tick.label2.set_parse_math(True)


class _OneFormat(ticker.Formatter):
    """Plain numbers, or powers of ten for all ticks if one in view is very large or very small."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}"  # for the pointer's position in a window

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        in_view = [value for value in values if low <= value <= high] or list(values)
        gaps = np.diff(values)
        is_even = len(gaps) > 1 and np.allclose(gaps, gaps[0], atol=0)
        if is_even:
            labels = _evenly_spaced(values, max(map(abs, in_view)) or 1, gaps[0])
        elif all(_is_plain(abs(value)) for value in in_view if value):
            labels = [f"{value:,.6g}" for value in values]
        else:
            labels = _with_own_powers(values)
        return list(map(self.fix_minus, labels))


def _is_plain(size: float) -> bool:
    return _LEAST_PLAIN <= float(f"{size:.10g}") < _MOST_PLAIN


def _evenly_spaced(values: Sequence[float], largest: float, gap: float) -> list[str]:
    """Labels with the same number of decimals, and the same power of ten if they need one."""
    power = 0 if _is_plain(largest) else math.floor(math.log10(largest))
    scaled = np.divide(values, 10.0**power)
    tolerance = _ROUNDING * abs(gap) / 10.0**power
    decimals = 0
    while decimals < _MOST_DECIMALS and np.abs(scaled.round(decimals) - scaled).max() > tolerance:
        decimals += 1
    labels = [f"{value:z,.{decimals}f}" for value in scaled]
    return [_times_ten_to(label, power) for label in labels] if power else labels


def _with_own_powers(values: Sequence[float]) -> list[str]:
    parts = [f"{value:.9e}".split("e") for value in values]
    if all(float(factor) == 1 for factor, _ in parts):
        return [rf"$\mathdefault{{10^{{{int(power)}}}}}$" for _, power in parts]
    return [_times_ten_to(f"{float(factor):g}", int(power)) for factor, power in parts]


def _times_ten_to(factor: str, power: int) -> str:
    return rf"$\mathdefault{{{factor}{{\times}}10^{{{power}}}}}$" if float(factor) else "0"
