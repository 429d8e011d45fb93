"""`Entries`: what stands for an array in a rule that treats all entries alike.

It is a few neighbouring entries in registers, so such a rule makes one pass and allocates nothing.
It takes only operations whose every bit IEEE 754 fixes. A rule that uses another, or that indexes
or sums an array, fails to compile on it. Unlike `Simd`, it never fuses a product with a sum.
"""

import inspect
import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from marlpe.critics.kernels.simd import call
from marlpe.critics.kernels.simd_arrays import WIDTH

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_ZERO, _ONE = _VECTOR([0.0] * WIDTH), _VECTOR([1.0] * WIDTH)
_NUMBERS = types.Float, types.Integer, types.Boolean


class EntriesType(types.Type):
    """That of `FLOATS`, and of the `FLAGS` that comparisons give, which are held as 0 and 1."""


FLOATS, FLAGS = EntriesType("float_entries"), EntriesType("flag_entries")


@register_model(EntriesType)
class _EntriesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


@intrinsic(prefer_literal=True)
def load_entries(typing: Any, stack: Any, i: Any, j: Any, count: Any) -> Any:
    """Agent i's entries from the j-th on, in each of the first `count` vectors of a stack."""
    kind = types.UniTuple(FLOATS, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = (_pointer(context, builder, signature, values, k) for k in range(len(kind)))
        return cgutils.pack_array(builder, [builder.load(each, align=8) for each in pointers])

    return kind(stack, types.intp, types.intp, count), emit


@intrinsic(prefer_literal=True)
def store_entries(typing: Any, stack: Any, i: Any, j: Any, count: Any, d: Any, given: Any) -> Any:
    """The reverse. A number fills its vector, and the padding past d entries stays 0."""
    if not (isinstance(given, types.BaseTuple) and len(given) == count.literal_value):
        return None
    if not all(isinstance(each, (EntriesType, *_NUMBERS)) for each in given):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        n_left = _spread(context, builder, builder.sub(values[4], values[2]), types.intp)
        is_entry = builder.fcmp_ordered("<", _VECTOR(list(map(float, range(WIDTH)))), n_left)
        for k, value in enumerate(cgutils.unpack_tuple(builder, values[5])):
            entries = builder.select(is_entry, _spread(context, builder, value, given[k]), _ZERO)
            builder.store(entries, _pointer(context, builder, signature, values, k), align=8)

    return types.void(stack, types.intp, types.intp, count, types.intp, given), emit


def _pointer(context: Any, builder: Any, signature: Any, values: Any, k: int) -> Any:
    kind = signature.args[0]
    stack = context.make_array(kind)(context, builder, values[0])
    index = cgutils.intp_t(k), values[1], values[2]
    entry = cgutils.get_item_pointer(context, builder, kind, stack, index)
    return builder.bitcast(entry, _VECTOR.as_pointer())


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Entries as they are, or a number in every place."""
    if isinstance(kind, EntriesType):
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_ZERO, number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, _ZERO, ir.VectorType(cgutils.int32_t, WIDTH)(None))


# The operations. Each takes LLVM's builder, and then its operands.


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, x: call(builder, f"llvm.{name}.v{WIDTH}f64", _VECTOR, x)


def _compare(relation: str, builder: Any, a: Any, b: Any) -> Any:
    compare = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
    return builder.select(compare(relation, a, b), _ONE, _ZERO)


def _extreme(relation: str, builder: Any, a: Any, b: Any) -> Any:
    """The larger or the smaller, or NaN if either is. For a tie the first, as in Numba."""
    is_first = builder.or_(builder.fcmp_ordered(relation, a, b), builder.fcmp_unordered("!=", a, a))
    return builder.select(is_first, a, b)


def _where(builder: Any, flags: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_unordered("!=", flags, _ZERO), a, b)


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b)


def _sign(builder: Any, x: Any) -> Any:
    sign = builder.fsub(_compare(">", builder, x, _ZERO), _compare("<", builder, x, _ZERO))
    return builder.select(builder.fcmp_unordered("!=", x, x), x, sign)


_ON_FLOATS: dict[Any, Callable[..., Any]] = {
    operator.add: lambda builder, a, b: builder.fadd(a, b),
    operator.sub: lambda builder, a, b: builder.fsub(a, b),
    operator.truediv: lambda builder, a, b: builder.fdiv(a, b),
    operator.neg: lambda builder, x: builder.fneg(x),
    np.abs: _llvm("fabs"),
    np.sqrt: _llvm("sqrt"),
    np.floor: _llvm("floor"),
    np.ceil: _llvm("ceil"),
    np.rint: _llvm("rint"),
    np.square: lambda builder, x: builder.fmul(x, x),
    np.sign: _sign,
    np.maximum: partial(_extreme, ">="),
    np.minimum: partial(_extreme, "<="),
    np.where: _where,
    np.copy: lambda builder, x: x,
    np.zeros_like: lambda builder, x: _ZERO,
    np.ones_like: lambda builder, x: _ONE,
}
_ON_FLAGS: dict[Any, Callable[..., Any]] = {
    operator.and_: _multiply,
    operator.or_: partial(_extreme, ">"),
    operator.invert: lambda builder, x: builder.fsub(_ONE, x),
}
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _teach(operation: Any, instructions: Callable[..., Any], result: Callable[..., Any]) -> None:
    """Let an operation take entries and numbers. `result` gives its type from theirs, or None."""
    n_operands = len(inspect.signature(instructions).parameters) - 1

    def typer(a: Any, b: Any = None, c: Any = None) -> Any:
        kinds = [kind for kind in (a, b, c) if kind is not None]
        fits = len(kinds) == n_operands and any(isinstance(kind, EntriesType) for kind in kinds)
        return result(*kinds) if fits else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = map(partial(_spread, context, builder), values, signature.args)
        return instructions(builder, *operands)

    type_callable(operation)(lambda context: typer)
    for kinds in product((EntriesType, *_NUMBERS), repeat=n_operands):
        if EntriesType in kinds:
            lower_builtin(operation, *kinds)(emit)


def _floats(*kinds: Any) -> Any:
    """NumPy adds two flags as a logical "or", so one of the last two operands must be a number."""
    return (
        None
        if all(kind == FLAGS or isinstance(kind, types.Boolean) for kind in kinds[-2:])
        else FLOATS
    )


# Numba's own versions of these take anything for a number, and the first that is registered wins.
# So on entries, a rule calls a function that only stands for each.
OWN_FUNCTIONS = {each: lambda: None for each in (np.where, np.copy, np.zeros_like, np.ones_like)}

for _operation, _instructions in _ON_FLOATS.items():
    _teach(OWN_FUNCTIONS.get(_operation, _operation), _instructions, _floats)
for _operation, _instructions in _ON_FLAGS.items():
    _teach(_operation, _instructions, lambda *kinds: FLAGS if set(kinds) == {FLAGS} else None)
_teach(operator.mul, _multiply, lambda *kinds: _floats(*kinds) or FLAGS)
for _name, _relation in _RELATIONS.items():
    _teach(getattr(operator, _name), partial(_compare, _relation), lambda *kinds: FLAGS)
