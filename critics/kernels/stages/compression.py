"""Compressed differences, with error feedback, as in Choco-SGD.

    estimate <- estimate + compress(message - estimate)

Both ends of an edge keep the estimate, and it takes the place of the message. Whatever one round
leaves out is still in the next round's difference, so the error vanishes as the agents settle.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.compiling import rule
from marlpe.critics.kernels.simd import Simd, greatest, next_index, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, load, padded, store
from marlpe.critics.kernels.stages.edges import Edges, Indices, difference

_SCALE_BITS = 32
_ROUNDING = 1.5 * 2.0**52  # a sum with this has no room for a fraction
_LEAST_SCALE = 1e-290  # a smaller one is sent as 0, so that nothing is divided by it


class Compression(NamedTuple):
    """How each vector of a message is compressed."""

    bits: int  # for each entry, or 0 if they are exact
    keep: int  # the entries that are sent
    length: int
    n_vectors: int  # that are compressed. Any after them travel exactly.
    edges: Indices  # one for each estimate. Edges that always carry the same share one.
    is_sent: Floats  # (padded length,): 1 for the entries that are sent, and otherwise 0
    sizes: Floats  # (length,): room for those of the differences
    winners: Indices  # (2 length,): room for a tournament between them

    @classmethod
    def of(
        cls, bits: int | None, keep: int | None, length: int, n_vectors: int, edges: Indices
    ) -> Self:
        is_sent = np.zeros(padded(length))
        is_sent[:length] = 1
        winners = np.zeros(2 * length, np.uint32)
        winners[length:] = range(length)
        keep = min(keep or length, length)
        return cls(bits or 0, keep, length, n_vectors, edges, is_sent, np.zeros(length), winners)

    def bits_a_vector(self, exact_bits: int) -> int:
        """With its scale, and the places of the entries that are sent."""
        index_bits = math.ceil(math.log2(self.length)) if self.keep < self.length else 0
        scale_bits = _SCALE_BITS if self.bits else 0
        return self.keep * ((self.bits or exact_bits) + index_bits) + scale_bits

    @property
    def fidelity(self) -> float:
        """The share of a difference that one message conveys."""
        rounding_error = 0.5**self.bits if self.bits else 0.0
        return (1 - rounding_error) * self.keep / self.length


@rule
def compress(compression: Compression, edges: Edges) -> None:
    """Bring the estimate of each edge that is up closer to what its sender says."""
    table = edges.table
    stride = len(compression.is_sent)
    for start in range(0, table.shape[1], stride):
        is_exact = start >= compression.n_vectors * stride
        for e in compression.edges:
            if edges.weights[e] == 0:
                continue
            told, estimate = edges.told[e], edges.carried[e]
            if is_exact:
                for j in range(start, start + stride, WIDTH):
                    store(table, (estimate, j), load(table, (told, j), WIDTH))
                continue
            if compression.keep < compression.length:
                _choose_largest(compression, table, told, estimate, start)
            _add_chosen(compression, table, told, estimate, start)


@rule
def _add_chosen(
    compression: Compression, table: Floats, told: int, estimate: int, start: int
) -> None:
    """Add the entries of the difference that are sent, each rounded to one of 2^bits levels."""
    stride = len(compression.is_sent)
    spacing = per_spacing = 0.0
    if compression.bits:
        scale = _scale(table, told, estimate, start, start + stride)
        if scale < _LEAST_SCALE:
            return
        spacing = scale * (2 / (1 << compression.bits))
        per_spacing = 1 / spacing
    j = 0
    while j < stride:
        change = difference(table, told, estimate, start + j)
        if compression.bits:
            change = spacing * _nearest_half(change * per_spacing)
        change = change * load(compression.is_sent, j, WIDTH)
        store(table, (estimate, start + j), load(table, (estimate, start + j), WIDTH) + change)
        j = next_index(j, WIDTH)


@rule
def _scale(table: Floats, told: int, estimate: int, j: int, stop: int) -> float:
    """The least number above every difference's size that the first half of a float64 can hold."""
    largest = zeros(WIDTH)
    while j < stop:
        change = difference(table, told, estimate, j)
        largest = np.maximum(largest, np.maximum(change, 0.0 - change))
        j = next_index(j, WIDTH)
    pattern = np.float64(abs(greatest(largest))).view(np.int64)
    return np.int64(((pattern >> _SCALE_BITS) + 1) << _SCALE_BITS).view(np.float64)


@rule
def _nearest_half(numbers: Simd) -> Simd:
    """The nearest of ..., -1.5, -0.5, 0.5, 1.5, ..."""
    return (numbers - 0.5 + _ROUNDING) - _ROUNDING + 0.5


@rule
def _choose_largest(
    compression: Compression, table: Floats, told: int, estimate: int, start: int
) -> None:
    """Mark the `keep` largest differences in `is_sent`.

    They are the winners of a knockout tournament, in which match n is between the winners of the
    matches 2 n and 2 n + 1. Each winner withdraws, and only its own matches are played again.
    """
    length, sizes, winners = compression.length, compression.sizes, compression.winners

    def play(match: int) -> None:
        one, other = winners[np.uint64(2 * match)], winners[np.uint64(2 * match + 1)]
        winners[np.uint64(match)] = other if sizes[other] > sizes[one] else one

    for j in range(length):
        sizes[j] = abs(table[told, np.uint64(start + j)] - table[estimate, np.uint64(start + j)])
        compression.is_sent[j] = 0.0
    for match in range(length - 1, 0, -1):
        play(match)
    for n_left in range(compression.keep - 1, -1, -1):
        winner = winners[1]
        compression.is_sent[winner] = 1.0
        sizes[winner] = -1.0
        match = (length + int(winner)) >> 1
        while n_left and match:
            play(match)
            match >>= 1
