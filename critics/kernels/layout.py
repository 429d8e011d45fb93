"""What the compiler is told of a critic, and the arrays that its loop works on."""

import math
from typing import NamedTuple, Self

from marlpe._core.arrays import Floats
from marlpe.critics.kernels.simd import REGISTER
from marlpe.critics.kernels.terms import Terms
from marlpe.critics.rules.direction import Direction

MOST_IN_REGISTERS = 40  # entries that fit in the registers, with a few to spare


class LoopSettings(NamedTuple):
    """A TD critic's settings, as kernels take them."""

    direction: Direction
    is_step_automatic: bool  # directions are then divided by the largest |phi|^2 so far
    has_mass: bool  # the last vector kept is push-sum's mass
    period: int  # the time steps from one round to the next; 0 for never
    constants: Floats  # the fields of `Step.constants`
    radius: float  # infinite for none
    average_from: int


class Layout(NamedTuple):
    """A scheme is compiled once for each. Loops whose length it knows, the compiler unrolls."""

    width: int  # of a padded vector
    span: int  # the part of it that is worked on
    is_own_view: bool
    has_one_term: bool

    @classmethod
    def of(cls, n_entries: int, terms: Terms) -> Self:
        _, n_terms, n_viewers, width = terms.z.shape
        span = width if width > MOST_IN_REGISTERS else math.ceil(n_entries / REGISTER) * REGISTER
        return cls(width, span, n_viewers > 1, n_terms == 1)


class Stretch(NamedTuple):
    """Some time steps that are prepared together, with an entry for each."""

    step_sizes: Floats
    scales: Floats  # what directions are multiplied by
    gains: Floats  # from an error to the change of value that it causes, or 1 if that is less
    squares: Floats  # the sum of the squared errors, once the step is taken
    errors: Floats  # (T, N) for each agent's TD error, or empty if they are not wanted


class Buffers(NamedTuple):
    """The arrays that a sweep changes."""

    kept: Floats  # (the scheme's vectors, N, padded entries)
    before: Floats  # like `kept`. A round reads this and writes that, so they take turns.
    outbox: Floats  # (the vectors in a message, N, padded entries)
    delta: Floats  # (M, padded N): the errors of the time step, times its scale
    error_squares: Floats  # as in `StateArrays`
