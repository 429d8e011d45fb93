"""The numbers of `numpy.random.default_rng(seed)`, for many seeds at once.

With them a compiled episode starts where `reset(seed)` would. Building one of NumPy's generators
takes several times as long as a whole episode of navigation.
"""

from typing import Any

import numpy as np
from numpy import uint32, uint64

from marlpe._core.arrays import Floats, Integers
from marlpe._core.compiling import kernel, rule

_MULTIPLIER = uint64(0x2360ED051FC65DA4), uint64(0x4385DF649FCCF645)  # high and low, as all pairs
_ONE, _HALF, _LOW_HALF = uint64(1), uint64(32), uint64(2**32 - 1)


@rule
def _hash(word: Any, key: Any, factor: int) -> tuple[Any, Any]:
    """A scrambled 32-bit word, and the next key."""
    following = uint32(key * uint32(factor))
    word = uint32((word ^ key) * following)
    return uint32(word ^ (word >> uint32(16))), following


@rule
def _expand(seed: int, pool: Any, words: Any) -> None:
    """Fill eight 32-bit words, as `SeedSequence` does from a seed below 2^32."""
    key = uint32(0x43B0D7E5)
    for i in range(4):
        pool[i], key = _hash(uint32(seed * (i == 0)), key, 0x931E8875)
    for source in range(4):
        for target in range(4):
            if source != target:
                word, key = _hash(pool[source], key, 0x931E8875)
                word = uint32(uint32(0xCA01F9DD) * pool[target] - uint32(0x4973F715) * word)
                pool[target] = word ^ (word >> uint32(16))
    key = uint32(0x8B51F9DD)
    for i in range(8):
        words[i], key = _hash(pool[i % 4], key, 0x58F38DED)


@rule
def _add(a: Any, b: Any) -> Any:
    low = a[1] + b[1]
    return a[0] + b[0] + uint64(low < a[1]), low


@rule
def _advance(state: Any, increment: Any) -> Any:
    """PCG64's step: state * multiplier + increment, in 128 bits."""
    (high, low), (by_high, by_low) = state, _MULTIPLIER
    a, b, c, d = low >> _HALF, low & _LOW_HALF, by_low >> _HALF, by_low & _LOW_HALF
    middle = a * d + (b * d >> _HALF)
    carry = a * c + (middle >> _HALF) + ((b * c + (middle & _LOW_HALF)) >> _HALF)
    return _add((high * by_low + low * by_high + carry, low * by_low), increment)


@kernel
def numpy_uniforms(seeds: Integers, count: int) -> Floats:
    """For each seed below 2^32, `numpy.random.default_rng(seed).random(count)`."""
    uniforms = np.empty((len(seeds), count))
    pool, words = np.empty(4, uint32), np.empty(8, uint32)
    wide = words.view(uint64)
    for row in range(len(seeds)):
        _expand(seeds[row], pool, words)
        increment = wide[2] << _ONE | wide[3] >> uint64(63), wide[3] << _ONE | _ONE
        state = _advance(_add(increment, (wide[0], wide[1])), increment)
        for k in range(count):
            state = _advance(state, increment)
            bits, turn = state[0] ^ state[1], state[0] >> uint64(58)
            bits = bits >> turn | bits << (-turn & uint64(63))
            uniforms[row, k] = (bits >> uint64(11)) * 2.0**-53
    return uniforms
