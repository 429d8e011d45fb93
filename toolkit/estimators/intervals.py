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
    """The running means and spreads of k quantities."""

    def __init__(self, k: int) -> None:
        self.count, self.mean, self.squares = 0, np.zeros(k), np.zeros(k)

    def add(self, rows: Floats) -> None:
        """Take in (n, k) samples."""
        if n := len(rows):
            mean, total = rows.mean(0), self.count + n
            shift = mean - self.mean
            self.squares += ((rows - mean) ** 2).sum(0) + shift**2 * self.count * n / total
            self.count, self.mean = total, self.mean + shift * (n / total)

    def estimates(self) -> list[Estimate]:
        n, halves = self.count, np.full_like(self.mean, math.inf)
        if n > 1:
            halves = stdtrit(n - 1, 0.975) * np.sqrt(self.squares / (n * (n - 1)))
        pairs = zip(self.mean.tolist(), halves.tolist(), strict=True)
        return [Estimate(mean, mean - half, mean + half) for mean, half in pairs]


def estimate(samples: Floats) -> Estimate:
    """The mean of independent samples."""
    moments = Moments(1)
    moments.add(samples[:, None])
    return moments.estimates()[0]
