"""All that a TD critic has learned, in one flat array, which is quick to copy and restore."""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.kernels.simd_arrays import aligned_zeros, padded

RUNNING = (
    "steps",  # the time steps taken
    "terminations",  # in an average copy of the environment
    "largest_feature",  # the largest |phi|^2 so far
    "early_feature",  # the same, when it last grew a hundredfold
    "error_scale",  # the largest squared reward, times the TD errors in a time step
    "initial_size",  # the sum of the squares of the initial weights
)
STEPS, TERMINATIONS, LARGEST_FEATURE, EARLY_FEATURE, ERROR_SCALE, INITIAL_SIZE = range(len(RUNNING))


class StateArrays(NamedTuple):
    """Views of the flat array."""

    kept: Floats  # (the scheme's vectors, N, entries)
    mean: Floats  # (1, N, entries) for the averaged iterate, or empty
    running: Floats  # the figures named in `RUNNING`
    error_squares: Floats  # (N,): the sum of each agent's squared TD errors in this update
    traces: Floats  # (B, V, features)


class TDState:
    """A TD critic's arrays, which start at zero.

    Attributes:
        flat: all of them, end to end.
        without_traces: the start of that, which is all that changes if lam is 0.
        arrays: views with the shapes that were asked for.
        padded: views for kernels, whose last axes go on with zeros.
    """

    def __init__(
        self, kept: tuple[int, ...], mean: tuple[int, ...], traces: tuple[int, ...]
    ) -> None:
        self._shapes = kept, mean, traces
        shapes = [kept, mean, (len(RUNNING),), kept[1:2], traces]
        padded_shapes = [(*shape[:-1], padded(shape[-1])) for shape in shapes]
        ends = list(accumulate(math.prod(map(int, shape)) for shape in padded_shapes))
        self.flat = aligned_zeros((ends[-1],))
        self.without_traces = self.flat[: ends[-2]]
        parts = np.split(self.flat, ends[:-1])
        self.padded = StateArrays._make(map(np.reshape, parts, padded_shapes))
        self.arrays = StateArrays._make(
            array[..., : shape[-1]] for array, shape in zip(self.padded, shapes, strict=True)
        )
        self._running = self.padded.running.data  # which gives plain floats, in half the time

    def time(self) -> int:
        """The number of the next time step."""
        return int(self._running[STEPS])

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy needs an aligned array of its own, and views of that."""
        return TDState, self._shapes, self.flat

    def __setstate__(self, flat: Floats) -> None:
        self.flat[:] = flat
