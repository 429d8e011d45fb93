"""The test for a blow-up: TD errors far past any that the rewards and initial weights allow."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.layout import Stretch
from marlpe.critics.kernels.simd_arrays import largest_square
from marlpe.critics.kernels.state import (
    ERROR_SCALE,
    INITIAL_SIZE,
    LARGEST_FEATURE,
    STEPS,
    TERMINATIONS,
)

BLOW_UP = 1000.0  # how far TD errors may exceed the largest value that the rewards allow


@rule
def note_rewards(rewards: Floats, running: Floats) -> None:
    """Take the size of these rewards, (T, B, N), into the running figures."""
    n_errors = rewards.shape[1] * rewards.shape[2]
    running[ERROR_SCALE] = max(running[ERROR_SCALE], n_errors * largest_square(rewards))


@rule
def error_limit(gamma: float, n_copies: int, running: Floats) -> float:
    """The limit on one time step's squared errors, times its squared gain.

    A NaN or an infinity anywhere in a sample reaches its errors, and so is past the limit too.
    """
    mean_episode_length = running[STEPS] / (1 + running[TERMINATIONS])
    horizon = max(1 / (1 - gamma) if gamma < 1 else mean_episode_length, 1.0)
    from_rewards = horizon * horizon * running[ERROR_SCALE]
    from_initial_weights = 4 * n_copies * running[INITIAL_SIZE] * running[LARGEST_FEATURE]
    limit = BLOW_UP * BLOW_UP * (from_rewards + from_initial_weights)
    return limit if limit < np.inf else -1.0


@rule
def is_bounded(stretch: Stretch, row: int, limit: float) -> bool:
    gain = stretch.gains[row]
    return stretch.squares[row] * (gain * gain) <= limit


@rule
def count_bounded(stretch: Stretch, limit: float) -> int:
    """The time steps before the first whose errors were past the limit."""
    for row in range(len(stretch.gains)):
        if not is_bounded(stretch, row, limit):
            return row
    return len(stretch.gains)
