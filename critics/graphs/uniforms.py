"""Endless tables of uniform numbers, of which any row or number can be had by itself.

A table is what NumPy's PCG64 generates, row after row. That generator takes its 128-bit state s
to a s + c, and so each move is a times the last. After k steps it has reached

    s + (1 + a + ... + a^(k - 1)) * the first move

A round with few of a network's links can therefore draw the faults of those links alone.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import kernel, rule

Words = NDArray[np.uint64]  # (..., 2): the high and the low half of 128-bit numbers
Number = tuple[np.uint64, np.uint64]
Row = tuple[Number, Number]  # one of `row_starts`

SHUFFLING, GOSSIP, LINK_FAILURE, MESSAGE_LOSS, DELAY, SLEEP, LYING = range(7)
"""The streams of one seed. Each is a table of its own."""

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645  # a
_STATE, _MOVE = range(2)


def uniform_rows(seed: int, stream: int, first: int, count: int, width: int) -> Floats:
    """Rows `first` to `first + count` of an endless table of uniform numbers."""
    bits = np.random.PCG64([seed, stream]).advance(first * width)
    return np.random.Generator(bits).random((count, width))


def power_sums(most: int) -> Words:
    """1 + a + ... + a^(k - 1), for k from 0 to `most`, which is the width of the widest table."""
    sums = np.zeros((most + 1, 2), np.uint64)
    _add_powers(sums, _words(_MULTIPLIER, 1))
    return sums


def row_starts(sums: Words, seed: int, stream: int, first: int, count: int, width: int) -> Words:
    """The generator's state and its next move, at `count` rows from the row `first`."""
    generator = np.random.PCG64([seed, stream]).advance(first * width).state["state"]
    starts = np.empty((count, 2, 2), np.uint64)
    _step_by_rows(
        starts, _words(generator["state"], generator["inc"], _MULTIPLIER - 1), sums[width]
    )
    return starts


def _words(*numbers: int) -> Words:
    return np.array([divmod(number, 2**64) for number in numbers], np.uint64)


@intrinsic
def _times_plus(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """x y + z, modulo 2^128. Numba has no integers of that size."""
    whole, half = ir.IntType(128), ir.IntType(64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def joined(number: Any) -> Any:
            high, low = (builder.zext(w, whole) for w in cgutils.unpack_tuple(builder, number))
            return builder.or_(builder.shl(high, whole(64)), low)

        x, y, z = map(joined, values)
        result = builder.add(builder.mul(x, y), z)
        halves = builder.lshr(result, whole(64)), result
        return cgutils.pack_array(builder, [builder.trunc(each, half) for each in halves])

    number = types.UniTuple(types.uint64, 2)
    return number(number, number, number), emit


@rule
def _number(words: Words) -> Number:
    return words[0], words[1]


@rule
def row_at(starts: Words, r: int) -> Row:
    return _number(starts[r, _STATE]), _number(starts[r, _MOVE])


@rule
def uniform(sums: Words, row: Row, column: int) -> float:
    state, move = row
    high, low = _times_plus(_number(sums[np.uint64(column + 1)]), move, state)
    folded, turn = high ^ low, high >> np.uint64(58)
    rotated = (folded >> turn) | (folded << (-turn & np.uint64(63)))
    return np.int64(rotated >> np.uint64(11)) * 2.0**-53


@kernel
def _add_powers(sums: Words, constants: Words) -> None:
    multiplier, one = _number(constants[0]), _number(constants[1])
    for k in range(1, len(sums)):
        sums[k, 0], sums[k, 1] = _times_plus(multiplier, _number(sums[k - 1]), one)


@kernel
def _step_by_rows(starts: Words, constants: Words, row_sum: Words) -> None:
    state, increment, growth = _number(constants[0]), _number(constants[1]), _number(constants[2])
    for r in range(len(starts)):
        move = _times_plus(growth, state, increment)
        starts[r, _STATE, 0], starts[r, _STATE, 1] = state
        starts[r, _MOVE, 0], starts[r, _MOVE, 1] = move
        state = _times_plus(_number(row_sum), move, state)
