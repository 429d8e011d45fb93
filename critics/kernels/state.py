"""All that a TD critic has learned, in one flat array, which is quick to save and restore."""

from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Floats, Integers
from marlpe.critics.kernels.simd_arrays import padded

RUNNING = "steps terminations largest_feature early_feature error_scale initial_size".split()  # noqa: SIM905
STEPS, TERMINATIONS, LARGEST_FEATURE, EARLY_FEATURE, ERROR_SCALE, INITIAL_SIZE = range(len(RUNNING))


class Memory(NamedTuple):
    """Views of the flat array. The last axis of each stack is padded with zeros."""

    kept: Floats  # (the scheme's vectors, N, entries)
    mean: Floats  # (1, N, entries) for the averaged iterate, or empty
    pending: Floats  # (the vectors in a message, links, entries) where they can be lost, or empty
    traces: Floats  # (B, V, features)
    running: Floats  # the figures named in `RUNNING`


def size_of(shapes: Integers) -> int:
    """The length of the flat array, for the (4, 3) shapes of the stacks."""
    return int(np.prod(shapes, axis=1).sum()) + padded(len(RUNNING))


def carve(flat: Floats, shapes: Integers) -> Memory:
    *stacks, running = np.split(flat, np.prod(shapes, axis=1).cumsum())
    return Memory._make([*map(np.reshape, stacks, shapes), running])
