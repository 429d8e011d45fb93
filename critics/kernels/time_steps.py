"""What time steps need before a scheme's rules, and after them."""

from functools import cache
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import callback, rule
from marlpe.critics.kernels.divergence import note_rewards
from marlpe.critics.kernels.layout import LoopSettings, Stretch, blank_arrays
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
from marlpe.critics.rules.direction import Direction
from marlpe.critics.rules.samples import NO_FLAGS, NO_RATIOS, Samples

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

    `step_sizes` has a row for each of the samples' steps, or one for all. Of the terms, this fills
    the TD terms, and `further_terms` the rest.
    """
    direction, running = settings.direction, state.running
    _, n_copies, n_viewers, _ = samples.features.shape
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

    running[STEPS] += n_steps
    if n_ended:  # by way of the whole count, or its rounding would depend on how steps are grouped
        n_streams = n_copies * n_viewers
        so_far = np.int64(running[TERMINATIONS] * n_streams + 0.5)
        running[TERMINATIONS] = (so_far + n_ended) / n_streams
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


# Most critics need neither of the next two, and are spared the time that they take to compile.


@cache
def further_terms() -> Any:
    """A `callback` to follow `prepare`, for an average reward or a gradient correction.

    The correction's own step size is in the second column of `step_sizes`.
    """

    def add_terms(
        direction: Direction,
        samples: Samples,
        step_sizes: Floats,
        start: int,
        terms: Terms,
        stretch: Stretch,
    ) -> int:
        _, n_copies, _, d = samples.features.shape
        for row in range(len(stretch.scales)):
            if direction.has_reward_rate:
                add_reward_rate(terms, row, d, 1 / n_copies / stretch.scales[row])
            if direction.has_correction:
                own_size = step_sizes[start + row if len(step_sizes) > 1 else 0, 1]
                step_size = stretch.step_sizes[row]
                pace = own_size / step_size if step_size else 0.0
                add_correction(direction, samples, start + row, terms, row, pace)
        return 0

    row, table, stack, terms = blank_arrays()
    samples = Samples(terms, stack, terms, NO_FLAGS, NO_FLAGS, NO_RATIOS)
    stretch = Stretch(row, row, row, row, table)
    example = Direction(0.0, 0.0), samples, table, 0, Terms(terms, terms, 0), stretch
    return callback(add_terms, example, "")


@cache
def after_step() -> Any:
    """A `callback` for the end of each time step, which projects and averages as is asked."""

    def finish(state: StateArrays, d: int, radius: float, average_from: int) -> int:
        if radius < np.inf:
            _project_weights(state.kept, d, radius)
        if len(state.mean):
            _average_iterates(state, average_from)
        return 0

    row, _, stack, _ = blank_arrays()
    return callback(finish, (StateArrays(stack, stack, row, row, stack), 0, 0.0, 0), "")


@rule
def _project_weights(kept: Floats, d: int, radius: float) -> None:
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
def _average_iterates(state: StateArrays, average_from: int) -> None:
    """Take the weights into the mean of the iterates."""
    share = 1 / max(state.running[STEPS] - average_from, 1.0)
    for i in range(state.kept.shape[1]):
        for j in range(0, state.kept.shape[2], WIDTH):
            mean = load(state.mean, (0, i, j), WIDTH)
            weights = load(state.kept, (0, i, j), WIDTH)
            store(state.mean, (0, i, j), mean + share * (weights - mean))
