"""What time steps need before and after a scheme's rules."""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.compiling import rule
from marlpe.critics.kernels.programmes import Programme, row_of
from marlpe.critics.kernels.simd import onward, total, zeros
from marlpe.critics.kernels.simd_arrays import (
    WIDTH,
    largest_square,
    load,
    load_some,
    store,
    sum_of_squares,
)
from marlpe.critics.kernels.state import (
    EARLY_FEATURE,
    ERROR_SCALE,
    INITIAL_SIZE,
    LARGEST_FEATURE,
    STEPS,
    TERMINATIONS,
    Memory,
)
from marlpe.critics.rules.direction import Direction, Terms, centre, correct, observe
from marlpe.critics.rules.samples import Samples

BLOW_UP = 1000.0  # how far TD errors may exceed the largest value that the rewards allow
_EARLY_STEPS = 1000


class Options(NamedTuple):
    """A TD critic's settings, as kernels take them."""

    direction: Direction
    normalises: bool  # directions are divided by the largest |phi|^2 so far
    has_mass: bool  # the last vector kept, and sent, is push-sum's mass
    period: int  # the time steps between rounds; 0 for never
    constant: float
    radius: float  # infinite for none
    average_from: int


class Plan(NamedTuple):
    """Some time steps, with one entry for each."""

    step_sizes: Floats
    scales: Floats  # what directions are multiplied by
    gains: Floats  # from an error to the change of value that it causes, or 1 if that is less
    squares: Floats  # the sum of the squared errors, once the step is taken
    errors: Floats  # (T, N) for each agent's TD error, or empty if they are not wanted


@rule
def rounds_due(period: int, first: int, count: int) -> int:
    """In so many time steps from the `first`."""
    return (first + count) // period - first // period if period else 0


@rule
def is_early(options: Options, time: int) -> bool:
    """Whether `prepare` may shrink the weights in this time step, and so must take it alone."""
    return options.normalises and time < _EARLY_STEPS


@rule
def prepare(
    options: Options,
    memory: Memory,
    samples: Samples,
    programme: Programme,
    start: int,
    terms: Terms,
    plan: Plan,
) -> float:
    """Fill `terms` and `plan` for the time steps from `start`.

    Returns the limit on a step's squared errors times its squared gain.
    """
    direction, running = options.direction, memory.running
    _, n_copies, n_viewers, d = samples.features.shape
    step_sizes, time = programme.step_sizes, int(running[STEPS])
    if time == 0:
        running[INITIAL_SIZE] = max(running[INITIAL_SIZE], sum_of_squares(memory.kept[0]))
    n_ended = observe(direction, samples, start, memory.traces, terms, plan.gains)
    largest, share = running[LARGEST_FEATURE], 1 / n_copies
    for row in range(len(plan.gains)):
        size, step_size = plan.gains[row], step_sizes[row_of(programme, time + row), 0]
        largest = max(largest, size)
        scale = 1 / largest if options.normalises and largest > 0 else 1.0
        plan.step_sizes[row], plan.scales[row] = step_size, scale * share
        plan.gains[row], plan.squares[row] = max(1.0, step_size * scale * size), 0.0
    for row in range(len(plan.gains) * direction.centres):
        centre(terms, row, d, share / plan.scales[row])
    for row in range(len(plan.gains) * direction.corrects):
        step_size, own = plan.step_sizes[row], step_sizes[row_of(programme, time + row), 1]
        correct(direction, samples, start + row, terms, row, own / step_size if step_size else 0.0)
    running[STEPS] += len(plan.gains)
    running[TERMINATIONS] += n_ended / (n_copies * n_viewers)
    running[LARGEST_FEATURE] = largest
    if is_early(options, time):
        _forget_tiny_start(options, memory)
    return _error_limit(direction.gamma, samples.rewards[start : start + len(plan.gains)], running)


@rule
def is_sound(plan: Plan, row: int, limit: float) -> bool:
    return plan.squares[row] * plan.gains[row] ** 2 <= limit


@rule
def count_sound(plan: Plan, limit: float) -> int:
    """The time steps before the first whose errors were past the limit."""
    for row in range(len(plan.gains)):
        if not is_sound(plan, row, limit):
            return row
    return len(plan.gains)


@rule
def needs_finish(options: Options, memory: Memory) -> bool:
    return options.radius < np.inf or len(memory.mean) > 0


@rule
def finish(options: Options, memory: Memory, d: int) -> None:
    """After a time step, project the weights on the ball and take them into their average."""
    kept = memory.kept
    if options.radius < np.inf:
        for i in range(kept.shape[1]):
            squares = zeros(WIDTH)
            for j in range(0, d, WIDTH):
                weights = load_some(kept, (0, i, j), WIDTH, d - j)
                squares += weights * weights
            length = np.sqrt(total(squares))
            if length > options.radius:
                for j in range(d):
                    kept[0, i, j] *= options.radius / length
    if len(memory.mean):
        share = 1 / max(memory.running[STEPS] - options.average_from, 1.0)
        for i in range(kept.shape[1]):
            for j in range(0, kept.shape[2], WIDTH):
                mean = load(memory.mean, (0, i, j), WIDTH)
                store(memory.mean, (0, i, j), mean + share * (load(kept, (0, i, j), WIDTH) - mean))


@rule
def _forget_tiny_start(options: Options, memory: Memory) -> None:
    """Shrink what the automatic step learned on features that turn out to have been tiny.

    It took huge steps on those. The factor depends on features alone, so all agents use the same.
    """
    running = memory.running
    early, largest = running[EARLY_FEATURE], running[LARGEST_FEATURE]
    if largest > 100 * early:
        running[EARLY_FEATURE] = largest
        if running[INITIAL_SIZE] == 0 and early > 0:
            factor = np.sqrt(early / largest)
            _multiply(memory.kept[: len(memory.kept) - options.has_mass], factor)
            _multiply(memory.pending[: len(memory.pending) - options.has_mass], factor)
            _multiply(memory.mean, factor)


@rule
def _error_limit(gamma: float, rewards: Floats, running: Floats) -> float:
    """Far more than the rewards and initial weights allow one time step's squared errors.

    A NaN or an infinity anywhere in a sample reaches its errors, and so is past the limit too.
    """
    horizon = 1 / (1 - gamma) if gamma < 1 else running[STEPS] / (1 + running[TERMINATIONS])
    n_errors = rewards.shape[1] * rewards.shape[2]
    running[ERROR_SCALE] = max(running[ERROR_SCALE], n_errors * largest_square(rewards))
    initial = 4 * rewards.shape[1] * running[INITIAL_SIZE] * running[LARGEST_FEATURE]
    limit = BLOW_UP**2 * (max(horizon, 1.0) ** 2 * running[ERROR_SCALE] + initial)
    return limit if limit < np.inf else -1.0


@rule
def _multiply(stack: Floats, factor: float) -> None:
    k = 0
    while k < stack.size:
        store(stack, k, factor * load(stack, k, WIDTH))
        k = onward(k, WIDTH)
