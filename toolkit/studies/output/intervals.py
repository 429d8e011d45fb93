"""Mean errors over trials, with the intervals of tables and figures."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.estimators.intervals import ALPHA, Moments


def mean_errors(errors: Floats) -> Floats:
    """From (trials, points) errors, the means and the ends of their 95% intervals: (3, points).

    They are NaN where any trial diverged, since the rest would flatter.

    The usual interval of a few trials can reach below zero, where no error lies and no logarithmic
    axis goes. By Markov's inequality, n errors all exceed c times their true mean with a chance of
    at most c^-n. That gives a second lower bound, which is above zero. A user's metric that
    goes below zero has only the usual one.
    """
    finite = np.where(np.isfinite(errors), errors, np.nan)
    mean, low, high = np.transpose(Moments.of(finite).estimates())
    n_trials = len(errors)
    if n_trials > 1:
        markov = finite.min(0) * (ALPHA / 2) ** (1 / n_trials)
        low = np.where((finite < 0).any(), low, np.maximum(low, markov))
    return np.array([mean, low, high])
