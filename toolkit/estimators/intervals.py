"""Means with their intervals."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from marlpe._core.arrays import Floats


class Estimate(NamedTuple):
    """A mean and its 95% interval, by Student's t. One sample gives an infinite interval."""

    mean: float
    low: float
    high: float


class Moments:
    """The running means and spreads of k quantities.

    Attributes:
        count: the number of samples.
        mean: (k,).
        squares: (k,), the sums of squared deviations from the mean.
    """

    def __init__(self, k: int) -> None:
        self.count = 0
        self.mean = np.zeros(k)
        self.squares = np.zeros(k)

    def add(self, rows: Floats) -> None:
        """Take in (n, k) samples, by Chan's update, which loses no digits to a large mean."""
        n = len(rows)
        if n == 0:
            return
        total = self.count + n
        mean = rows.mean(0)
        shift = mean - self.mean
        self.squares += ((rows - mean) ** 2).sum(0) + shift**2 * self.count * n / total
        self.mean = self.mean + shift * (n / total)
        self.count = total

    def estimates(self) -> list[Estimate]:
        """One for each quantity."""
        n = self.count
        half_widths = np.full_like(self.mean, math.inf)
        if n > 1:
            half_widths = stdtrit(n - 1, 0.975) * np.sqrt(self.squares / (n * (n - 1)))
        pairs = zip(self.mean.tolist(), half_widths.tolist(), strict=True)
        return [Estimate(mean, mean - half, mean + half) for mean, half in pairs]


def estimate(samples: Floats) -> Estimate:
    """The mean of independent samples, (n,)."""
    moments = Moments(1)
    moments.add(samples[:, None])
    return moments.estimates()[0]
