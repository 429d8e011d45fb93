"""What time steps need before a scheme's rules, and after them."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.divergence import note_rewards
from marlpe.critics.kernels.layout import LoopSettings, Stretch
from marlpe.critics.kernels.simd import total, zeros
from marlpe.critics.kernels.simd_arrays import (
    WIDTH,
    load,
    load_some,
    multiply,
    store,
    sum_of_squares,
)
from marlpe.critics.kernels.state import (
    EARLY_FEATURE,
    INITIAL_SIZE,
    LARGEST_FEATURE,
    STEPS,
    TERMINATIONS,
    StateArrays,
)
from marlpe.critics.kernels.terms import Terms, add_correction, add_reward_rate, fill_td_terms
from marlpe.critics.rules.samples import Samples

_EARLY_STEPS = 1000


@rule
def prepare(
    settings: LoopSettings,
    state: StateArrays,
    samples: Samples,
    step_sizes: Floats,
    start: int,
    terms: Terms,
    stretch: Stretch,
) -> None:
    """Fill `terms` and `stretch` for the time steps from `start`, and count those steps.

    `step_sizes` has a row for each of the samples' steps, or one for all. Its second column, if
    any, is for the gradient correction.
    """
    direction, running = settings.direction, state.running
    _, n_copies, n_viewers, d = samples.features.shape
    n_steps = len(stretch.gains)
    if running[STEPS] == 0:
        running[INITIAL_SIZE] = max(running[INITIAL_SIZE], sum_of_squares(state.kept[0]))

    stride = 1 if len(step_sizes) > 1 else 0
    feature_sizes = stretch.gains  # borrowed: each is read before its gain is written
    n_ended = fill_td_terms(direction, samples, start, state.traces, terms, feature_sizes)
    largest = running[LARGEST_FEATURE]
    copys_share = 1 / n_copies
    for row in range(n_steps):
        step_size = step_sizes[np.uint64(stride * (start + row)), 0]
        largest = max(largest, feature_sizes[row])
        scale = 1 / largest if settings.is_step_automatic and largest > 0 else 1.0
        stretch.step_sizes[row] = step_size
        stretch.scales[row] = scale * copys_share
        stretch.gains[row] = max(1.0, step_size * scale * feature_sizes[row])
        stretch.squares[row] = 0.0

    if direction.has_reward_rate:
        for row in range(n_steps):
            add_reward_rate(terms, row, d, copys_share / stretch.scales[row])
    if direction.has_correction:
        for row in range(n_steps):
            step_size = stretch.step_sizes[row]
            pace = step_sizes[stride * (start + row), 1] / step_size if step_size else 0.0
            add_correction(direction, samples, start + row, terms, row, pace)

    running[STEPS] += n_steps
    running[TERMINATIONS] += n_ended / (n_copies * n_viewers)
    running[LARGEST_FEATURE] = largest
    note_rewards(samples.rewards[start : start + n_steps], running)


@rule
def is_early(settings: LoopSettings, time: int) -> bool:
    """Whether this time step may need `shrink_after_tiny_start`."""
    return settings.is_step_automatic and time < _EARLY_STEPS


@rule
def shrink_after_tiny_start(settings: LoopSettings, state: StateArrays) -> float:
    """Shrink what the automatic step learned on features that turn out to have been tiny.

    It took huge steps on those. The factor, which is returned, depends on features alone, so all
    agents use the same.
    """
    running = state.running
    early, largest = running[EARLY_FEATURE], running[LARGEST_FEATURE]
    if not largest > 100 * early:
        return 1.0
    running[EARLY_FEATURE] = largest
    if early == 0 or running[INITIAL_SIZE] != 0:
        return 1.0
    factor = np.sqrt(early / largest)
    n_learned = len(state.kept) - 1 if settings.has_mass else len(state.kept)
    multiply(state.kept[:n_learned], factor)
    multiply(state.mean, factor)
    return factor


@rule
def project_weights(kept: Floats, d: int, radius: float) -> None:
    """Bring each agent's d weights back to the ball of this radius."""
    for i in range(kept.shape[1]):
        squares = zeros(WIDTH)
        for j in range(0, d, WIDTH):
            weights = load_some(kept, (0, i, j), WIDTH, d - j)
            squares += weights * weights
        length = np.sqrt(total(squares))
        if length > radius:
            for j in range(d):
                kept[0, i, j] *= radius / length


@rule
def average_iterates(state: StateArrays, average_from: int) -> None:
    """Take the weights into the mean of the iterates."""
    share = 1 / max(state.running[STEPS] - average_from, 1.0)
    for i in range(state.kept.shape[1]):
        for j in range(0, state.kept.shape[2], WIDTH):
            mean = load(state.mean, (0, i, j), WIDTH)
            weights = load(state.kept, (0, i, j), WIDTH)
            store(state.mean, (0, i, j), mean + share * (weights - mean))
