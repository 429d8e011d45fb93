"""`Simd`: neighbouring entries of a vector as one value in registers, for compiled code.

The processor adds or multiplies four entries in one instruction. The compiler would find that by
itself in a long loop, but feature vectors are short, and it then spends more time on entering the
loop than in it. Rules need not know: a `Simd` takes + - * / and `np.maximum`. Its length is part of
its type. `simd_arrays.py` loads and stores it.

Each `@intrinsic` here returns its Numba signature, and a function that emits its LLVM code.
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

REGISTER = 4  # the entries in a register. The length of a `Simd` is a multiple of this
FOUR_FLOATS = ir.VectorType(ir.DoubleType(), REGISTER)

unpack = cgutils.unpack_tuple  # a tuple into its items, or a `Simd` into its registers
pack = cgutils.pack_array

binding.initialize_native_asmparser()  # for `next_index`


class SimdType(types.Type):
    def __init__(self, length: int) -> None:
        self.n_registers = length // REGISTER
        super().__init__(f"simd{length}")


@register_model(SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.ArrayType(FOUR_FLOATS, kind.n_registers))


def simd_type(length: Any) -> SimdType:
    """The type for an argument that gives a length: a constant, or another `Simd` that has it."""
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
    """A `Simd` of -0.0, to which the compiler adds at no cost."""
    kind = simd_type(length)
    register = FOUR_FLOATS([-0.0] * REGISTER)
    return kind(length), lambda *_: ir.Constant.literal_array([register] * kind.n_registers)


@intrinsic(prefer_literal=True)
def several(typing: Any, simd: Any, count: Any) -> Any:
    """`(simd,) * count`, for a constant count."""
    kind = types.UniTuple(simd, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return pack(builder, [values[0]] * len(kind))

    return kind(simd, count), emit


@intrinsic
def add_scaled(typing: Any, sums: Any, factor: Any, terms: Any) -> Any:
    """`sums + factor * terms`, for tuples of `Simd`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        all_sums, number, all_terms = values
        scale = repeated(builder, number)

        def added(old: Any, new: Any) -> Any:
            pairs = zip(unpack(builder, old), unpack(builder, new), strict=True)
            return pack(builder, [_fused(builder, scale, b, a) for a, b in pairs])

        results = map(added, unpack(builder, all_sums), unpack(builder, all_terms))
        return pack(builder, list(results))

    return sums(sums, types.float64, terms), emit


@intrinsic
def dot(typing: Any, a: Any, b: Any) -> Any:
    """One register, whose `total` is the inner product."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, *others = zip(*(unpack(builder, each) for each in values), strict=True)
        result = _times(builder, *first)
        for x, y in others:
            result = _fused(builder, x, y, result)
        return pack(builder, [result])

    return SimdType(REGISTER)(a, b), emit


@intrinsic
def totals(typing: Any, four: Any) -> Any:
    """The `total` of each of four registers, as one register, at less than the cost of two."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def added(a: Any, b: Any, some: tuple[int, ...], others: tuple[int, ...]) -> Any:
            return _add(builder, *_two_picks(builder, a, b, some, others))

        (a,), (b,), (c,), (d,) = (unpack(builder, simd) for simd in unpack(builder, *values))
        ab, cd = (added(*pair, (0, 5, 2, 7), (1, 4, 3, 6)) for pair in ((a, b), (c, d)))
        return pack(builder, [added(ab, cd, (0, 1, 6, 7), (2, 3, 4, 5))])

    return SimdType(REGISTER)(four), emit


@intrinsic
def total(typing: Any, simd: Any) -> Any:
    """The sum of the entries, in the same order as `totals`."""
    return types.float64(simd), partial(_reduced, _add)


@intrinsic
def greatest(typing: Any, simd: Any) -> Any:
    """The largest entry."""
    return types.float64(simd), partial(_reduced, _larger)


def registers(context: Any, builder: Any, value: Any, kind: Any, like: SimdType) -> list[Any]:
    """The registers of a `Simd`, or of one that holds a number throughout."""
    if kind == like:
        return unpack(builder, value)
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
    """Two `_picked`, fenced: or LLVM adds them more slowly, and does not always round alike."""
    fence = f"llvm.arithmetic.fence.v{len(some)}f64"
    picks = _picked(builder, a, b, some), _picked(builder, a, b, others)
    return [call(builder, fence, pick.type, pick) for pick in picks]


def _reduced(instruction: Instruction, context: Any, builder: Any, _: Any, values: Any) -> Any:
    """All entries of a `Simd`, combined into one number."""
    rest = reduce(partial(instruction, builder), unpack(builder, *values))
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


def _overload(operation: Callable[..., Any], instruction: Instruction) -> None:
    """Let an operation take a `Simd`, with another or with a number."""

    @type_callable(operation)
    def typing(context: Any) -> Any:
        return lambda a, b: next((each for each in (a, b) if isinstance(each, SimdType)), None)

    @lower_builtin(operation, SimdType, SimdType)
    @lower_builtin(operation, SimdType, types.Number)
    @lower_builtin(operation, types.Number, SimdType)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(values, signature.args, strict=True)
        left, right = (registers(context, builder, *each, signature.return_type) for each in given)
        return pack(builder, list(map(partial(instruction, builder), left, right)))


_overload(operator.add, _add)
_overload(operator.iadd, _add)
_overload(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=("contract",)))
_overload(operator.mul, _times)
_overload(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_overload(np.maximum, _larger)
