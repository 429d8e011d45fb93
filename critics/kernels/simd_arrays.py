"""Moving a `Simd` between arrays and registers.

Nothing here checks bounds. Arrays are float64 in C order, and their last axis is `padded`. An index
that is no tuple is a flat one. A length is a constant, or another `Simd` that has it.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from marlpe._core.arrays import Floats, limited_zeros
from marlpe._core.numerics.compiling import rule
from marlpe.critics.kernels.simd import (
    REGISTER,
    SimdType,
    call,
    dot,
    greatest,
    next_index,
    pack,
    registers,
    repeated,
    simd_type,
    total,
    unpack,
    zeros,
)

WIDTH = 8  # the entries in one line of the processor's cache
LONG = 4 * WIDTH  # the entries taken at a time in a pass over a whole array


def padded(length: int) -> int:
    """The room for a vector: a multiple of `WIDTH`, and of more for a long one."""
    unit = WIDTH
    if length > 80:
        unit = LONG if length > 256 else 2 * WIDTH
    return (length + unit - 1) // unit * unit


def aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """Zeros that start with a line of the cache. A register that lies across two costs twice."""
    size = math.prod(shape)
    room = limited_zeros((size + WIDTH,))
    offset = -room.ctypes.data // room.itemsize % WIDTH
    return room[offset : offset + size].reshape(shape)


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, length: Any) -> Any:
    """The entries from `array[index]` on."""
    kind = simd_type(length)
    return kind(array, index, length), lambda *site: _loaded(site, kind)


@intrinsic(prefer_literal=True)
def load_fixed(typing: Any, array: Any, index: Any, length: Any) -> Any:
    """As `load`, from an array that the whole callback only reads, and so may keep in registers."""
    kind = simd_type(length)
    return kind(array, index, length), lambda *site: _loaded(site, kind, is_fixed=True)


@intrinsic(prefer_literal=True)
def load_some(typing: Any, array: Any, index: Any, length: Any, count: Any) -> Any:
    """As `load`, but with zeros after the first `count`. The array need not be padded."""
    kind = simd_type(length)
    register, size = kind.register, kind.register.count
    places = ir.VectorType(cgutils.intp_t, size)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def masked_load(k: int, pointer: Any) -> Any:
            own = places(list(range(k * size, (k + 1) * size)))
            mask = builder.icmp_signed("<", own, repeated(builder, values[3], places))
            arguments = pointer, cgutils.int32_t(8), mask, register(None)  # aligned to 8 bytes
            return call(builder, f"llvm.masked.load.v{size}f64.p0", register, *arguments)

        pointers = _pointers((context, builder, signature, values), kind)
        return pack(builder, [masked_load(*each) for each in enumerate(pointers)])

    return kind(array, index, length, types.int64), emit


@intrinsic
def load_each(typing: Any, stack: Any, index: Any, lengths: Any) -> Any:
    """`load(stack, (k, *index), lengths[k])` for each k, as a tuple."""

    def emit(*site: Any) -> Any:
        return pack(site[1], [_loaded(site, kind, k) for k, kind in enumerate(lengths)])

    return lengths(stack, index, lengths), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Have the processor start to bring the line of `array[index]` into its cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointers((context, builder, signature, values), SimdType(WIDTH))[0]
        hints = map(cgutils.int32_t, (1, 3, 1))  # it will be written, is needed soon, and is data
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *hints)

    return types.void(array, index), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, simd: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _store((context, builder, signature, values), simd, unpack(builder, values[2]))

    return types.void(array, index, simd), emit


@intrinsic
def store_each(typing: Any, stack: Any, index: Any, entries: Any) -> Any:
    """The reverse of `load_each`. A number among the entries fills a `Simd` like the first."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for k, entry in enumerate(unpack(builder, values[2])):
            filled = registers(context, builder, entry, entries[k], entries[0])
            _store((context, builder, signature, values), entries[0], filled, k)

    return types.void(stack, index, entries), emit


@rule
def sum_of_squares(array: Any) -> float:
    """Over a whole array, which need not be padded."""
    squares = zeros(REGISTER)
    most = array.size // LONG * LONG
    for k in range(0, most, LONG):
        some = load(array, k, LONG)
        squares += dot(some, some)
    rest = load_some(array, most, LONG, array.size - most)
    return total(squares + dot(rest, rest))


@rule
def largest_square(array: Any) -> float:
    """Over a whole array, which need not be padded. A NaN may go unnoticed."""
    largest = zeros(LONG)
    most = array.size // LONG * LONG
    for k in range(0, most, LONG):
        some = load(array, k, LONG)
        largest = np.maximum(largest, some * some)
    rest = load_some(array, most, LONG, array.size - most)
    return greatest(np.maximum(largest, rest * rest))


@rule
def copy_into(target: Any, source: Any) -> None:
    """`target[:] = source`, for padded arrays of one shape."""
    k = 0
    while k < source.size:
        store(target, k, load(source, k, WIDTH))
        k = next_index(k, WIDTH)


@rule
def multiply(array: Any, factor: float) -> None:
    """`array *= factor`, for a padded array."""
    k = 0
    while k < array.size:
        store(array, k, factor * load(array, k, WIDTH))
        k = next_index(k, WIDTH)


# What an intrinsic emits code from: Numba's context, LLVM's builder, the signature, and the values
# of its arguments, which start with an array and an index.
Site = tuple[Any, ...]


def _loaded(site: Site, kind: SimdType, *first: int, is_fixed: bool = False) -> Any:
    builder = site[1]
    loads = [builder.load(pointer, align=8) for pointer in _pointers(site, kind, *first)]
    if is_fixed:
        for each in loads:
            each.set_metadata("invariant.load", builder.module.add_metadata([]))
    return pack(builder, loads)


def _store(site: Site, kind: SimdType, values: list[Any], *first: int) -> None:
    for register, pointer in zip(values, _pointers(site, kind, *first), strict=True):
        site[1].store(register, pointer, align=8)


def _pointers(site: Site, simd: SimdType, *first: int) -> list[Any]:
    """To each register from `array[(*first, *index)]` on."""
    context, builder, signature, values = site
    kind, index_kinds = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    if isinstance(index_kinds, types.Integer):
        entry = builder.gep(array.data, [values[1]])
    else:
        index = zip(unpack(builder, values[1]), index_kinds, strict=True)
        places = [context.cast(builder, each, its_kind, types.intp) for each, its_kind in index]
        places = [*map(cgutils.intp_t, first), *places]
        entry = cgutils.get_item_pointer(context, builder, kind, array, places)
    start = builder.bitcast(entry, simd.register.as_pointer())
    return [builder.gep(start, [cgutils.intp_t(k)]) for k in range(simd.n_registers)]
