"""Compressed differences, with error feedback, as in Choco-SGD.

    estimate <- estimate + compress(message - estimate)

Both ends of an edge keep the estimate, and it takes the place of the message. Whatever one round
leaves out is still in the next round's difference, so the error vanishes as the agents settle.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.simd import greatest, next_index, zeros
from marlpe.critics.kernels.simd_arrays import WIDTH, load, padded, prefetch, store
from marlpe.critics.kernels.stages.edges import Edges, Heard, Indices, difference

_SCALE_BITS = 32
_ROUNDING = 1.5 * 2.0**52  # a sum with this has no room for a fraction
_LAST_BITS = 2**29 - 1  # no vector is longer. Sizes that differ only in these count as equal.
_NOBODY = -1  # loses to every size
_FEW = 16  # entries to keep, which a tournament finds sooner than a bisection
_LEAST_SCALE = 1e-290  # a smaller one is sent as 0
_AHEAD = 12  # edges. Where links change, a round's estimates lie far apart, and outside the cache


class Compression(NamedTuple):
    """How each vector of a message is compressed."""

    bits: int  # for each entry, or 0 if they are exact
    keep: int  # the entries that are sent
    length: int
    n_vectors: int  # that are compressed. Any after them travel exactly.
    is_on: bool
    shared: Indices  # where edges always carry the same and share estimates, one edge for each
    is_entry: Floats  # (padded length,): 1 for the entries, and 0 for the padding
    winners: Integers  # room for a tournament, and then the entries' keys, up to a power of two

    @classmethod
    def of(
        cls, bits: int | None, keep: int | None, length: int, n_vectors: int, shared: Indices
    ) -> Self:
        is_entry = np.zeros(padded(length))
        is_entry[:length] = 1
        winners = np.full(2 << (length - 1).bit_length(), _NOBODY)
        is_on = bool(bits or keep)
        keep = min(keep or length, length)
        return cls(bits or 0, keep, length, n_vectors, is_on, shared, is_entry, winners)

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


class _Vector(NamedTuple):
    """Where the table has one vector of a message, and of its estimate."""

    told: int  # the row
    estimate: int
    start: int  # the column
    stop: int


@rule
def compress(compression: Compression, edges: Edges, heard: Heard) -> None:
    """Bring the estimate of each edge that is heard closer to what its sender says."""
    table = edges.table
    stride = len(compression.is_entry)
    sending = compression.shared if len(compression.shared) else heard.edges
    for start in range(0, table.shape[1], stride):
        for m, e in enumerate(sending):
            if m + _AHEAD < len(sending):
                coming = edges.carried[sending[m + _AHEAD]]
                for j in range(start, start + min(stride, 2 * WIDTH), WIDTH):
                    prefetch(table, (coming, j))
            vector = _Vector(edges.told[e], edges.carried[e], start, start + stride)
            if start >= compression.n_vectors * stride:
                _send_exactly(table, vector)
            elif compression.keep < compression.length:
                _send_largest(compression, table, vector)
            elif compression.bits:
                _send_rounded(compression, table, vector)
            else:
                _send_exactly(table, vector)


@rule
def _send_exactly(table: Floats, vector: _Vector) -> None:
    for j in range(vector.start, vector.stop, WIDTH):
        store(table, (vector.estimate, j), load(table, (vector.told, j), WIDTH))


@rule
def _send_rounded(compression: Compression, table: Floats, vector: _Vector) -> None:
    """Each entry of the difference, as the nearest of 2^bits levels."""
    spacing = _spacing(compression.bits, table, vector)
    if not spacing:
        return
    per_spacing = 1 / spacing
    j = vector.start
    while j < vector.stop:
        change = difference(table, vector.told, vector.estimate, j)
        level = (change * per_spacing - 0.5 + _ROUNDING) - _ROUNDING + 0.5
        sent = spacing * level * load(compression.is_entry, j - vector.start, WIDTH)
        store(table, (vector.estimate, j), load(table, (vector.estimate, j), WIDTH) + sent)
        j = next_index(j, WIDTH)


@rule
def _send_largest(compression: Compression, table: Floats, vector: _Vector) -> None:
    """The `keep` largest entries of the difference, rounded if there are `bits`.

    An entry's key is the bit pattern of its size, with its place in the last bits.
    """
    winners, length = compression.winners, compression.length
    keys = winners[len(winners) // 2 :]
    spacing = _spacing(compression.bits, table, vector) if compression.bits else 0.0
    told, estimate = table[vector.told, vector.start :], table[vector.estimate, vector.start :]

    def sent(j: int) -> float:
        change = told[np.uint64(j)] - estimate[np.uint64(j)]
        return spacing * (np.floor(change / spacing) + 0.5) if spacing else change

    for j in range(length):
        keys[j] = (np.float64(abs(told[j] - estimate[j])).view(np.int64) | _LAST_BITS) - j
    if compression.keep > _FEW:
        least = _threshold(keys, length, compression.keep)
        for j in range(length):
            estimate[j] += sent(j) * (keys[j] >= least)
        return
    winner = _play_all(winners, length)
    for _ in range(compression.keep):
        j = ~winner & _LAST_BITS
        estimate[np.uint64(j)] += sent(j)
        winner = _play_without(winners, j)


@rule
def _threshold(keys: Integers, length: int, count: int) -> int:
    """A number that just `count` of the first keys reach, by bisection. No two are equal."""
    low = high = keys[0]
    for j in range(length):
        low, high = min(low, keys[j]), max(high, keys[j])
    while True:
        middle = high - (high - low) // 2
        n_reaching = 0
        for j in range(len(keys)):
            n_reaching += keys[j] >= middle
        if n_reaching == count:
            return middle
        low, high = (middle, high) if n_reaching > count else (low, middle - 1)


@rule
def _play_all(winners: Integers, length: int) -> int:
    """A knockout tournament, in which match n is between the winners of matches 2 n and 2 n + 1."""
    for match in range((len(winners) // 2 + length - 1) >> 1, 0, -1):
        one, other = winners[np.uint64(2 * match)], winners[np.uint64(2 * match + 1)]
        winners[np.uint64(match)] = max(one, other)
    return winners[1]


@rule
def _play_without(winners: Integers, player: int) -> int:
    """The next winner. Only the matches of the one who withdraws are played again."""
    winner = _NOBODY
    match = len(winners) // 2 + player
    while match > 1:
        winners[np.uint64(match)] = winner
        winner = max(winner, winners[np.uint64(match ^ 1)])
        match >>= 1
    return winner


@rule
def _spacing(bits: int, table: Floats, vector: _Vector) -> float:
    """That of the levels, which fill the range from minus the scale to the scale.

    The scale is the least number above every entry's size that half of a float64 can hold.
    """
    sizes = zeros(WIDTH)
    j = vector.start
    while j < vector.stop:
        change = difference(table, vector.told, vector.estimate, j)
        sizes = np.maximum(sizes, np.maximum(change, 0.0 - change))
        j = next_index(j, WIDTH)
    largest = greatest(sizes)
    if largest < _LEAST_SCALE:
        return 0.0
    pattern = np.float64(largest).view(np.int64)
    scale = np.int64(((pattern >> _SCALE_BITS) + 1) << _SCALE_BITS).view(np.float64)
    return scale * (2 / (1 << bits))
