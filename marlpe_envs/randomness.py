"""Random numbers for compiled code, which must be able to start at any episode.

`uniform` is SplitMix64, read at a position instead of in sequence.

A generator here draws what `numpy.random.default_rng(seed)` would, so a compiled episode can be the
one after `reset(seed)`. Building one of NumPy's takes several times as long as a whole episode of
navigation. It follows `SeedSequence` and `PCG64`, and has their constants. A number of 128 bits is
the pair of its high and low 64 bits.
"""

from typing import Any

import numpy as np
from numpy import uint32, uint64

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import kernel, rule

_MULTIPLIER = (uint64(0x2360ED051FC65DA4), uint64(0x4385DF649FCCF645))
_ONE = uint64(1)
_HALF = uint64(32)  # of the bits
_LOW_HALF = uint64(2**32 - 1)


@rule
def scramble(seed: int, position: int) -> int:
    """64 random bits, which can seed another sequence."""
    x = uint64(seed) + uint64(position) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return np.int64(x ^ (x >> uint64(31)))  # type: ignore[return-value]


@rule
def uniform(seed: int, position: int) -> float:
    """A number in [0, 1)."""
    return (scramble(seed, position) & (2**53 - 1)) * 2.0**-53


@rule
def _hash(word: Any, key: Any, factor: int) -> tuple[Any, Any]:
    """A scrambled 32-bit word, and the next key."""
    next_key = uint32(key * uint32(factor))
    word = uint32((word ^ key) * next_key)
    return uint32(word ^ (word >> uint32(16))), next_key


@rule
def _expand(seed: int, pool: Any, words: Any) -> None:
    """Fill eight 32-bit words, as `SeedSequence` does from a seed below 2^32."""
    key = uint32(0x43B0D7E5)
    for i in range(4):
        pool[i], key = _hash(uint32(seed if i == 0 else 0), key, 0x931E8875)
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
    """a + b, in 128 bits."""
    low = a[1] + b[1]
    carry = _ONE if low < a[1] else uint64(0)
    return a[0] + b[0] + carry, low


@rule
def _high_bits(a: Any, b: Any) -> Any:
    """The high 64 bits of the product of two 64-bit numbers, by long multiplication of halves."""
    a_high, a_low = a >> _HALF, a & _LOW_HALF
    b_high, b_low = b >> _HALF, b & _LOW_HALF
    first_cross = a_high * b_low + ((a_low * b_low) >> _HALF)
    second_cross = a_low * b_high + (first_cross & _LOW_HALF)
    return a_high * b_high + (first_cross >> _HALF) + (second_cross >> _HALF)


@rule
def _advance(state: Any, increment: Any) -> Any:
    """PCG64's step: state * multiplier + increment, in 128 bits."""
    high, low = state
    by_high, by_low = _MULTIPLIER
    product = (high * by_low + low * by_high + _high_bits(low, by_low), low * by_low)
    return _add(product, increment)


@rule
def _output(state: Any) -> float:
    """PCG64's number in [0, 1): the state's two halves, xored and rotated by its top six bits."""
    bits = state[0] ^ state[1]
    rotation = state[0] >> uint64(58)
    rotated = (bits >> rotation) | (bits << (-rotation & uint64(63)))
    return (rotated >> uint64(11)) * 2.0**-53


@kernel
def new_generator() -> Any:
    """Room for a generator: its state, its increment, and what seeding it needs."""
    return np.zeros(4, uint64), np.empty(4, uint32), np.empty(8, uint32)


@rule
def seed_generator(generator: Any, seed: int) -> None:
    """Make it `numpy.random.default_rng(seed)`, for a seed below 2^32."""
    numbers, pool, words = generator
    _expand(seed, pool, words)
    wide = words.view(uint64)  # two words for the first state, and two for the increment
    # Twice its words and 1 more, since an increment must be odd.
    increment = ((wide[2] << _ONE) | (wide[3] >> uint64(63)), (wide[3] << _ONE) | _ONE)
    numbers[0], numbers[1] = _advance(_add(increment, (wide[0], wide[1])), increment)
    numbers[2], numbers[3] = increment


@rule
def next_uniform(generator: Any) -> float:
    """Its `random()`."""
    numbers = generator[0]
    state = _advance((numbers[0], numbers[1]), (numbers[2], numbers[3]))
    numbers[0], numbers[1] = state
    return _output(state)


@kernel
def numpy_uniforms(seeds: Integers, count: int) -> Floats:
    """For each seed below 2^32, `numpy.random.default_rng(seed).random(count)`."""
    uniforms = np.empty((len(seeds), count))
    generator = new_generator()
    for row in range(len(seeds)):
        seed_generator(generator, seeds[row])
        for k in range(count):
            uniforms[row, k] = next_uniform(generator)
    return uniforms
