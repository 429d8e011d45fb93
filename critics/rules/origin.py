"""Features as seen from an origin among them, for sums of products that must keep their digits.

The square of 1.7e9 + x holds nothing of x^2. So least squares sums the features less an origin,
with a constant 1 as a further feature, from which the solve recovers the weights of the features.
"""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import kernel
from marlpe.critics.rules.samples import Samples

_LEAST_SPREAD = 2e-5  # of a feature's size. With less, the solve could take it for a constant
_LARGEST_PLAIN = 1000.0  # a larger number may turn out to be an offset, even if it stands still


def choose_origin(seen: Floats) -> Floats:
    """An origin, (d,), from some first feature vectors, (n, d). It is 0 where none is needed."""
    seen = seen[seen.any(1)]  # an absent agent has no features
    if not len(seen):
        return np.zeros(seen.shape[1])
    size = np.abs(seen[0])
    spread = np.ptp(seen, axis=0)
    hardly_moves = (spread > 0) & (spread < _LEAST_SPREAD * np.sqrt(len(seen)) * size)
    is_large = (size > _LARGEST_PLAIN) & (spread < size / 2)
    return np.where(hardly_moves | is_large, seen[0], 0.0)


def from_origin(samples: Samples, origin: Floats) -> Samples:
    """The samples with d + 1 features: their own less the origin, and a constant."""
    features = _moved(samples.features, origin)
    next_features = _moved(samples.next_features, origin)
    return samples._replace(features=features, next_features=next_features)


@kernel
def _moved(features: Floats, origin: Floats) -> Floats:
    """From (T, B, V, d) to (T, B, V, d + 1). The features of an absent agent stay all zero."""
    d = len(origin)
    rows = features.reshape(-1, d)
    moved = np.empty((len(rows), d + 1))
    for i in range(len(rows)):
        is_present = False
        for j in range(d):
            is_present |= rows[i, j] != 0
        for j in range(d):
            moved[i, j] = rows[i, j] - is_present * origin[j]
        moved[i, d] = is_present
    return moved.reshape(*features.shape[:3], d + 1)
