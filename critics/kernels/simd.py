"""Neighbouring entries of a vector as one number, for compiled code.

The processor adds or multiplies four in one instruction. The compiler would find that by itself in
a long loop, but feature vectors are short, and it then spends more time on entering the loop than
in it. Rules need not know: lanes take + - * / and `np.maximum`. Their length is part of their type.
`loads.py` moves them from and to arrays.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Simd = Any  # exists only in compiled code
Instruction = Callable[[Any, Any, Any], Any]  # takes LLVM's builder and two registers

REGISTER = 4  # the length of lanes is a multiple of this
FOUR_FLOATS = ir.VectorType(ir.DoubleType(), REGISTER)

parts, whole = cgutils.unpack_tuple, cgutils.pack_array  # of a tuple, or the registers of lanes

binding.initialize_native_asmparser()  # for `next_index`


class SimdType(types.Type):
    def __init__(self, length: int) -> None:
        self.n_registers = length // REGISTER
        super().__init__(f"lanes{length}")


@register_model(SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.ArrayType(FOUR_FLOATS, kind.n_registers))


def simd_type(length: Any) -> SimdType:
    """The type for an argument that gives a length: a constant, or other lanes that have it."""
    return length if isinstance(length, SimdType) else SimdType(length.literal_value)


@intrinsic
def next_index(typing: Any, index: Any, stride: Any) -> Any:
    """`index + stride`, hidden from the compiler so that it leaves a short loop as it is."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(values[0].type, [values[0].type])
        return builder.asm(kind, "", "=r,0", [builder.add(*values)], side_effect=False)

    return index(index, index), emit


@intrinsic(prefer_literal=True)
def zeros(typing: Any, length: Any) -> Any:
    """Simd of -0.0, to which the compiler adds at no cost."""
    kind, register = simd_type(length), FOUR_FLOATS([-0.0] * REGISTER)
    return kind(length), lambda *_: ir.Constant.literal_array([register] * kind.n_registers)


@intrinsic(prefer_literal=True)
def several(typing: Any, lanes: Any, count: Any) -> Any:
    """`(lanes,) * count`, for a constant count."""
    kind = types.UniTuple(lanes, count.literal_value)
    return kind(lanes, count), lambda _, builder, __, values: whole(builder, values[:1] * len(kind))


@intrinsic
def add_scaled(typing: Any, sums: Any, factor: Any, terms: Any) -> Any:
    """`sums + factor * terms`, for tuples of lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scale = repeated(builder, values[1])

        def added(old: Any, new: Any) -> Any:
            pairs = zip(parts(builder, old), parts(builder, new), strict=True)
            return whole(builder, [_fused(builder, scale, b, a) for a, b in pairs])

        return whole(builder, list(map(added, *(parts(builder, each) for each in values[::2]))))

    return sums(sums, types.float64, terms), emit


@intrinsic
def dot(typing: Any, a: Any, b: Any) -> Any:
    """One register, whose `total` is the inner product."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, *others = zip(*(parts(builder, each) for each in values), strict=True)
        result = _times(builder, *first)
        for x, y in others:
            result = _fused(builder, x, y, result)
        return whole(builder, [result])

    return SimdType(REGISTER)(a, b), emit


@intrinsic
def totals(typing: Any, four: Any) -> Any:
    """The `total` of each of four registers, as one register, at less than the cost of two."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def added(a: Any, b: Any, some: tuple[int, ...], others: tuple[int, ...]) -> Any:
            return _add(builder, *_two_picks(builder, a, b, some, others))

        (a,), (b,), (c,), (d,) = (parts(builder, lanes) for lanes in parts(builder, *values))
        ab, cd = (added(*pair, (0, 5, 2, 7), (1, 4, 3, 6)) for pair in ((a, b), (c, d)))
        return whole(builder, [added(ab, cd, (0, 1, 6, 7), (2, 3, 4, 5))])

    return SimdType(REGISTER)(four), emit


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the entries, in the same order as `totals`."""
    return types.float64(lanes), partial(_reduced, _add)


@intrinsic
def greatest(typing: Any, lanes: Any) -> Any:
    """The largest entry."""
    return types.float64(lanes), partial(_reduced, _larger)


def registers(context: Any, builder: Any, value: Any, kind: Any, like: SimdType) -> list[Any]:
    """Those of some lanes, or of lanes that hold a number throughout."""
    if kind == like:
        return parts(builder, value)
    return [repeated(builder, context.cast(builder, value, kind, types.float64))] * like.n_registers


def repeated(builder: Any, number: Any) -> Any:
    """A register with a number in every place."""
    empty = ir.VectorType(number.type, REGISTER)(None)
    first = builder.insert_element(empty, number, cgutils.int32_t(0))
    return _picked(builder, first, empty, [0] * REGISTER)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _picked(builder: Any, a: Any, b: Any, places: Sequence[int]) -> Any:
    """The entries at `places` of two registers, end to end."""
    return builder.shuffle_vector(a, b, ir.VectorType(cgutils.int32_t, len(places))(list(places)))


def _two_picks(builder: Any, a: Any, b: Any, some: Sequence[int], others: Sequence[int]) -> Any:
    """Fenced, or LLVM would add them with a slower instruction, and not always round alike."""
    name, picks = f"llvm.arithmetic.fence.v{len(some)}f64", (some, others)
    return [call(builder, name, v.type, v) for v in (_picked(builder, a, b, k) for k in picks)]


def _reduced(instruction: Instruction, context: Any, builder: Any, _: Any, values: Any) -> Any:
    rest = reduce(partial(instruction, builder), parts(builder, *values))
    for halves in (((0, 2), (1, 3)), ((0,), (1,))):
        rest = instruction(builder, *_two_picks(builder, rest, rest, *halves))
    return builder.extract_element(rest, cgutils.int32_t(0))


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=("contract",))


def _times(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=("contract",))


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c. Left to choose in a sum of products, LLVM rounds a different one in each place."""
    return call(builder, f"llvm.fmuladd.v{REGISTER}f64", FOUR_FLOATS, a, b, c)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def _teach(operation: Callable[..., Any], instruction: Instruction) -> None:
    """Let an operation take lanes, with lanes or with a number."""

    @type_callable(operation)
    def typing(context: Any) -> Any:
        return lambda a, b: next((each for each in (a, b) if isinstance(each, SimdType)), None)

    @lower_builtin(operation, SimdType, SimdType)
    @lower_builtin(operation, SimdType, types.Number)
    @lower_builtin(operation, types.Number, SimdType)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given, like = zip(values, signature.args, strict=True), signature.return_type
        left, right = (registers(context, builder, *each, like) for each in given)
        return whole(builder, list(map(partial(instruction, builder), left, right)))


_teach(operator.add, _add)
_teach(operator.iadd, _add)
_teach(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=("contract",)))
_teach(operator.mul, _times)
_teach(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_teach(np.maximum, _larger)
