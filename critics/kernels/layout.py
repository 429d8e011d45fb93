"""What the compiler is told of a critic, and the arrays that its loop works on."""

from typing import NamedTuple, Self

from marlpe._core.arrays import Floats
from marlpe.critics.kernels.simd import REGISTER
from marlpe.critics.kernels.simd_arrays import aligned_zeros, padded
from marlpe.critics.rules.direction import Terms
from marlpe.critics.rules.scheme import Scheme

MOST_IN_REGISTERS = 40  # entries that fit in the registers, with a few to spare


class Work(NamedTuple):
    """The arrays that a sweep changes. The last three are only room to work in."""

    kept: Floats
    pending: Floats
    before: Floats  # like `kept`. A round reads this and writes that: they take turns.
    outbox: Floats  # for messages, unless kept vectors can be read where they are
    delta: Floats  # (M, N): the errors of the time step, times its scale

    @classmethod
    def around(
        cls, kept: Floats, pending: Floats, n_sent: int, n_ghosts: int, n_terms: int
    ) -> Self:
        _, n_agents, width = kept.shape
        shapes = kept.shape, (n_sent, n_agents + n_ghosts, width), (n_terms, padded(n_agents))
        return cls(kept, pending, *map(aligned_zeros, shapes))


class Layout(NamedTuple):
    """Each is compiled once for a scheme. Loops whose length it knows, the compiler unrolls."""

    width: int  # the room for a vector
    span: int  # the part of it that is worked on
    is_own: bool
    has_one_term: bool
    is_lossy: bool
    is_spread: bool

    @classmethod
    def of(cls, n_entries: int, terms: Terms, is_lossy: bool, is_spread: bool) -> Self:
        _, n_terms, n_viewers, width = terms.z.shape
        span = -(-n_entries // REGISTER) * REGISTER if width <= MOST_IN_REGISTERS else width
        return cls(width, span, n_viewers > 1, n_terms == 1, is_lossy, is_spread)

    def has_outbox(self, scheme: Scheme) -> bool:
        return scheme.send is not None or self.is_spread
