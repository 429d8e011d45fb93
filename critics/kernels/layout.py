"""What the compiler is told of a critic, and the arrays that its loop works on."""

import math
from typing import NamedTuple, Self

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.kernels.simd import GROUP, N_REGISTERS, REGISTER
from marlpe.critics.kernels.terms import Terms
from marlpe.critics.rules.direction import Direction

MOST_IN_REGISTERS = 10 * REGISTER  # entries that fit in the registers, with a few to spare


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
        unit = REGISTER if n_entries > GROUP else GROUP
        span = width if width > MOST_IN_REGISTERS else math.ceil(n_entries / unit) * unit
        return cls(width, span, n_viewers > 1, n_terms == 1)


class Pieces(NamedTuple):
    """The entries of a vector that a pass takes at a time. Each number divides the span."""

    part: int  # the fewest. An agent's error is added up in so many partial sums.
    merged: int  # in a round: all that fit in registers, since each piece looks up the links again
    shared: int  # at other times: so few that a piece of a term and of each agent in a group fit

    @classmethod
    def of(cls, span: int, n_sent: int) -> Self:
        # Along a long vector, one register of sums would always be waiting for its last addition.
        part = 2 * REGISTER if span > MOST_IN_REGISTERS else min(span, REGISTER)

        def longest(most: int) -> int:
            return max(each for each in range(part, max(part, most) + 1, part) if span % each == 0)

        most_shared = (N_REGISTERS - 1) // (GROUP + 1) * REGISTER
        return cls(part, longest(MOST_IN_REGISTERS // n_sent), longest(most_shared))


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
    directions: Floats  # (N, padded entries): room for g, where it is a sum of several terms
    error_squares: Floats  # as in `StateArrays`


def blank_arrays() -> list[Floats]:
    """One each with 1, 2, 3 and 4 axes, for the example arguments of a `callback`."""
    return [np.zeros((1,) * n_axes) for n_axes in (1, 2, 3, 4)]
