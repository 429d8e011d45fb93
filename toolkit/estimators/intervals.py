"""Means, with intervals that also cover where samples are skewed or an outcome is rare.

Each end is Gaffke's bound: a quantile of the mean of the samples and one more copy of their extreme
on that side, under uniform Dirichlet weights. For samples of 0 and 1 that is the interval of
Clopper and Pearson. The quantile is taken from Pearson's type III distribution with the same three
moments, so it needs running sums, and no sampling.
"""

import math
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, stdtrit

from marlpe._core.arrays import Flags, Floats

ALPHA = 0.05  # the chance that an interval misses the mean
_FEW = 15  # fewer samples than this show too little of the extremes
_ROUNDING = 1e-12
_CLEARLY_NARROWER = 0.97
_LEAST_SKEWNESS = 1e-4  # where Pearson's distribution is the normal one, to four digits


class Estimate(NamedTuple):
    """A mean and its 95% interval, which need not be symmetric, and is infinite for one sample."""

    mean: float
    low: float
    high: float


class Moments:
    """The running moments and extremes of k quantities.

    Attributes:
        count: the number of samples.
        mean, least, most: (k,).
        squares, cubes: (k,), the sums of those powers of the deviations from the mean.
    """

    def __init__(self, k: int) -> None:
        self.count = 0
        self.mean = np.zeros(k)
        self.squares = np.zeros(k)
        self.cubes = np.zeros(k)
        self.least = np.full(k, math.inf)
        self.most = np.full(k, -math.inf)

    @classmethod
    def of(cls, rows: Floats) -> "Moments":
        """Those of (n, k) samples."""
        moments = cls(rows.shape[1])
        moments.add(rows)
        return moments

    def add(self, rows: Floats) -> None:
        """Take in (n, k) samples, by Pébay's update, which loses no digits to a large mean."""
        if len(rows) == 0:
            return
        old = self.count
        new = len(rows)
        total = old + new
        mean = rows.mean(0)
        deviations = rows - mean
        squares = (deviations * deviations).sum(0)
        cubes = (deviations * deviations * deviations).sum(0)
        shift = mean - self.mean

        self.cubes += cubes + shift**3 * (old * new * (old - new) / total**2)
        self.cubes += 3 * shift * (old * squares - new * self.squares) / total
        self.squares += squares + shift**2 * (old * new / total)
        self.mean += shift * (new / total)
        self.count = total
        self.least = np.minimum(self.least, rows.min(0))
        self.most = np.maximum(self.most, rows.max(0))

    @property
    def skewness(self) -> Floats:
        """(k,), and 0 where the samples are equal."""
        cubed_spread = self.squares**1.5 / math.sqrt(self.count)
        return self.cubes / np.where(cubed_spread > 0, cubed_spread, math.inf)

    def are_skewed(self) -> Flags:
        """(k,): where the samples are too few for their mean to be normal, by Cochran's rule.

        For samples of 0 and 1 it asks for about 25 of the rarer kind.
        """
        return self.count < 25 * self.skewness**2

    def ties(self, scale: float) -> Flags:
        """(k,): where the samples differ only by the rounding of themselves, or of `scale`."""
        return self.most - self.least <= _ROUNDING * np.maximum(np.abs(self.mean), scale)

    def estimates(self, alpha: float = ALPHA, scale: float | None = None) -> list[Estimate]:
        """One for each quantity.

        Args:
            scale: given where a rare sample could differ from others that all tie, as an episode's
                return can. It is taken to differ by `scale`, 1 or their size, whichever is most.
        """
        if self.count < 2:
            return [Estimate(mean, -math.inf, math.inf) for mean in self.mean.tolist()]
        tail = alpha / 2
        low = self._bound(self.least, tail)
        high = self._bound(self.most, 1 - tail)
        margin = self._student_margin(tail) if self.count < _FEW else 0.0
        if scale is not None:
            margin = np.where(self.ties(scale), self._unseen_margin(alpha, scale), margin)
        low = np.minimum(low, self.mean - margin)
        high = np.maximum(high, self.mean + margin)
        return list(map(Estimate, self.mean.tolist(), low.tolist(), high.tolist()))

    def _bound(self, extreme: Floats, level: float) -> Floats:
        padded = deepcopy(self)
        padded.add(extreme[None])
        n = padded.count
        # The spread and skewness of a mean under Dirichlet weights, from those of its n terms.
        spread = np.sqrt(padded.squares / (n * (n + 1)))
        skewness = padded.skewness * 2 * math.sqrt(n + 1) / (n + 2)
        bound = padded.mean + spread * _pearson_quantile(level, skewness)
        return bound.clip(self.least, self.most)

    def _student_margin(self, tail: float) -> Floats:
        n = self.count
        return stdtrit(n - 1, 1 - tail) * np.sqrt(self.squares / (n * (n - 1)))

    def _unseen_margin(self, alpha: float, scale: float) -> Floats:
        """How far the mean is moved by the largest share that the samples could have missed."""
        return unseen_share(self.count, alpha) * np.maximum(np.abs(self.mean), max(scale, 1.0))


def estimate(samples: Floats, alpha: float = ALPHA, scale: float | None = None) -> Estimate:
    """The mean of independent samples, (n,). The settings are those of `Moments.estimates`."""
    return Moments.of(samples[:, None]).estimates(alpha, scale)[0]


def controlled(
    samples: Floats, luck: Floats, alpha: float = ALPHA, scale: float | None = None
) -> Estimate | None:
    """The mean of the samples less their `luck`, whose own mean is 0; `None` if no narrower.

    An outcome that never came is as far off as it would be without the luck. So the extremes of the
    samples themselves still count. Samples whose luck is NaN count for nothing else.
    """
    plain = estimate(samples, alpha, scale)
    moments = Moments.of((samples - luck)[~np.isnan(luck), None])
    moments.least = np.minimum(moments.least, samples.min())
    moments.most = np.maximum(moments.most, samples.max())
    (result,) = moments.estimates(alpha, scale)
    helps = half_width(result) < _CLEARLY_NARROWER * half_width(plain)
    return result if helps and not all_tie(samples, scale or 0.0) else None


def all_tie(samples: Floats, scale: float) -> bool:
    """`Moments.ties`, for (n,) samples."""
    return bool(Moments.of(samples[:, None]).ties(scale)[0])


def half_width(result: Estimate) -> float:
    """Half the length of the interval."""
    return (result.high - result.low) / 2


def clipped(result: Estimate, least: float, most: float) -> Estimate:
    """With an interval that stays within what is possible. An infinite one still says "unknown"."""
    if not math.isfinite(result.low):
        return result
    return Estimate(result.mean, max(result.low, least), min(result.high, most))


def unseen_share(n_samples: int, alpha: float = ALPHA) -> float:
    """The largest share of outcomes that so many samples could all miss: about 3.7/n at 95%."""
    return float(1 - (alpha / 2) ** (1 / n_samples))


def _pearson_quantile(level: float, skewness: Floats) -> Floats:
    """As `scipy.stats.pearson3.ppf`, which is slow to import: that of a standardised gamma."""
    shape = 4 / np.maximum(np.abs(skewness), _LEAST_SKEWNESS) ** 2
    is_mirrored = skewness < 0
    gamma = gammaincinv(shape, np.where(is_mirrored, 1 - level, level))
    return np.where(is_mirrored, shape - gamma, gamma - shape) / np.sqrt(shape)
