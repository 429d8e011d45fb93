"""`Simd`: neighbouring entries of a vector as one value in registers, for compiled code.

The processor adds or multiplies four or eight entries in one instruction. The compiler would find
that by itself in a long loop, but feature vectors are short, and it then spends more time on
entering the loop than in it. Rules need not know: a `Simd` takes + - * / and `np.maximum`. Its
length is part of its type: `GROUP`, or a multiple of `REGISTER`. `simd_arrays.py` loads and stores
it.

Each `@intrinsic` here returns its Numba signature, and a function that emits its LLVM code.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Simd = Any  # exists only in compiled code
Instruction = Callable[[Any, Any, Any], Any]  # takes LLVM's builder and two registers

_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# The entries in a register, and the number of registers. ARM's 32 of two entries count as AVX2's.
REGISTER, N_REGISTERS = (8, 32) if "+avx512f" in _CPU_FEATURES else (4, 16)
GROUP = 4  # the agents that are taken side by side

unpack = cgutils.unpack_tuple  # a tuple into its items, or a `Simd` into its registers
pack = cgutils.pack_array

binding.initialize_native_asmparser()  # for `next_index`


class SimdType(types.Type):
    def __init__(self, length: int, name: str = "simd") -> None:
        self.length = length
        self.register = ir.VectorType(ir.DoubleType(), min(length, REGISTER))
        self.n_registers = length // self.register.count
        super().__init__(f"{name}{length}")


class _ScaledType(SimdType):
    """What `scaled` gives: the registers of a `Simd`, and one more with their factor."""

    def __init__(self, length: int) -> None:
        super().__init__(length, "scaled")


@register_model(SimdType)
@register_model(_ScaledType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        count = kind.n_registers + isinstance(kind, _ScaledType)
        super().__init__(manager, kind, ir.ArrayType(kind.register, count))


def simd_type(length: Any) -> SimdType:
    """The type for an argument that gives a length: a constant, or another `Simd` that has it."""
    return SimdType(length.length if isinstance(length, SimdType) else length.literal_value)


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
    register = kind.register([-0.0] * kind.register.count)
    return kind(length), lambda *_: ir.Constant.literal_array([register] * kind.n_registers)


@intrinsic
def length_of(typing: Any, simd: Any) -> Any:
    """The number of its entries."""
    return types.intp(simd), lambda *_: cgutils.intp_t(simd.length)


@intrinsic(prefer_literal=True)
def several(typing: Any, simd: Any, count: Any) -> Any:
    """`(simd,) * count`, for a constant count."""
    kind = types.UniTuple(simd, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return pack(builder, [values[0]] * len(kind))

    return kind(simd, count), emit


@intrinsic
def scaled(typing: Any, factor: Any, simd: Any) -> Any:
    """`factor * simd`, put off until it is needed. Until then, further factors join this one.

    So `w + a * scaled(delta, z)` takes one instruction for each register, and not two.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factors = repeated(builder, values[0], simd.register)
        return pack(builder, [*unpack(builder, values[1]), factors])

    return _ScaledType(simd.length)(types.float64, simd), emit


@intrinsic
def add_scaled(typing: Any, sums: Any, factor: Any, terms: Any) -> Any:
    """`sums + factor * terms`, for tuples of `Simd`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        all_sums, number, all_terms = values
        scale = repeated(builder, number, sums.dtype.register)

        def added(old: Any, new: Any) -> Any:
            pairs = zip(unpack(builder, old), unpack(builder, new), strict=True)
            return pack(builder, [_fused(builder, scale, b, a) for a, b in pairs])

        results = map(added, unpack(builder, all_sums), unpack(builder, all_terms))
        return pack(builder, list(results))

    return sums(sums, types.float64, terms), emit


@intrinsic
def add_product(typing: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums + a * b`, rounded alike wherever it stands. `a` may be a number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(values, signature.args, strict=True)
        triples = zip(*(registers(context, builder, *each, sums) for each in given), strict=True)
        return pack(builder, [_fused(builder, x, y, so_far) for so_far, x, y in triples])

    return sums(sums, a, b), emit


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
def totals(typing: Any, group: Any) -> Any:
    """The sums within each of a `GROUP` of `Simd`, as one `Simd`, at less than the cost of two.

    A sum has the same bits wherever in the group it stands.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def added(a: Any, b: Any, gap: int) -> Any:
            """The sums of entries `gap` apart. Those of a and of b take turns, `gap` at a time."""
            count = a.type.count
            own = [k + count if k & gap else k for k in range(count)]
            return _add(builder, *_two_picks(builder, a, b, own, [k ^ gap for k in own]))

        a, b, c, d = (_folded(_add, builder, simd) for simd in unpack(builder, *values))
        in_turns = added(added(a, b, 1), added(c, d, 1), 2)
        return pack(builder, [_halved(_add, builder, in_turns, GROUP)])

    return SimdType(GROUP)(group), emit


@intrinsic
def total(typing: Any, simd: Any) -> Any:
    """The sum of the entries."""
    return types.float64(simd), partial(_reduced, _add)


@intrinsic
def greatest(typing: Any, simd: Any) -> Any:
    """The largest entry."""
    return types.float64(simd), partial(_reduced, _larger)


def registers(context: Any, builder: Any, value: Any, kind: Any, like: SimdType) -> list[Any]:
    """The registers of a `Simd`, or of one that holds a number throughout."""
    if isinstance(kind, _ScaledType):
        *unscaled, factor = unpack(builder, value)
        return [_times(builder, factor, register) for register in unscaled]
    if isinstance(kind, SimdType):
        return unpack(builder, value)
    number = context.cast(builder, value, kind, types.float64)
    return [repeated(builder, number, like.register)] * like.n_registers


def repeated(builder: Any, number: Any, like: Any) -> Any:
    """A register as long as the type `like`, with a number in every place."""
    empty = ir.VectorType(number.type, like.count)(None)
    first = builder.insert_element(empty, number, cgutils.int32_t(0))
    return _picked(builder, first, empty, [0] * like.count)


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
    rest = _halved(instruction, builder, _folded(instruction, builder, *values), 1)
    return builder.extract_element(rest, cgutils.int32_t(0))


def _folded(instruction: Instruction, builder: Any, simd: Any) -> Any:
    """The registers of a `Simd`, combined into one."""
    return reduce(partial(instruction, builder), unpack(builder, simd))


def _halved(instruction: Instruction, builder: Any, register: Any, count: int) -> Any:
    """Combine the halves of a register, until `count` entries are left."""
    while (half := register.type.count // 2) >= count:
        halves = _two_picks(builder, register, register, range(half), range(half, 2 * half))
        register = instruction(builder, *halves)
    return register


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=("contract",))


def _times(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=("contract",))


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c. Left to choose in a sum of products, LLVM rounds a different one in each place."""
    return call(builder, f"llvm.fmuladd.v{a.type.count}f64", a.type, a, b, c)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def _overload(operation: Callable[..., Any], instruction: Instruction) -> None:
    """Let an operation take a `Simd`, with another or with a number."""

    @type_callable(operation)
    def typing(context: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            vectors = [each for each in (a, b) if isinstance(each, SimdType)]
            if operation is operator.mul and len(vectors) == 1:
                return vectors[0]  # which stays scaled, if it is
            return simd_type(vectors[0]) if vectors else None

        return result

    @lower_builtin(operation, SimdType, SimdType)
    @lower_builtin(operation, SimdType, types.Number)
    @lower_builtin(operation, types.Number, SimdType)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(values, signature.args, strict=True)
        left, right = (registers(context, builder, *each, signature.return_type) for each in given)
        return pack(builder, list(map(partial(instruction, builder), left, right)))


@lower_builtin(operator.mul, types.Number, _ScaledType)
@lower_builtin(operator.mul, _ScaledType, types.Number)
def _scale_further(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.return_type
    place = signature.args.index(kind)
    *unscaled, factor = unpack(builder, values[place])
    further, *_ = registers(context, builder, values[1 - place], signature.args[1 - place], kind)
    return pack(builder, [*unscaled, _times(builder, further, factor)])


_overload(operator.add, _add)
_overload(operator.iadd, _add)
_overload(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=("contract",)))
_overload(operator.mul, _times)
_overload(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_overload(np.maximum, _larger)
