"""NumPy's own inner loops, called from compiled code.

NumPy has exponentials, powers and an order of summing of its own, which round otherwise than
Numba's. It hands out the addresses of those loops for this use.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_LAYOUT = b"numpy_1.24_ufunc_call_info"  # NumPy renames the capsule if it changes what is in it
_open_capsule = ctypes.PYFUNCTYPE(
    ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))


@cache
def inner_loop(ufunc: Any) -> Callable[..., float]:
    """The ufunc's loop for float64, as `loop(operands, counts, strides)` on three tuples.

    Operands are arrays or floats, and end with the one that gets the result. That one's first
    number is returned. Strides are in bytes.
    """

    @cache  # which also keeps the capsule, and so the loop's data, alive
    def capsule() -> Any:
        _, found = ufunc._resolve_dtypes_and_context((np.dtype(float),) * ufunc.nargs)
        ufunc._get_strided_loop(found)
        return found

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pointer_to(operand: Any, kind: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, operand).data
            return cgutils.alloca_once_value(builder, operand)

        operands = cgutils.unpack_tuple(builder, values[0])
        pointers = list(map(pointer_to, operands, signature.args[0]))
        if len(pointers) < ufunc.nargs:  # a reduction, whose result is its first operand too
            pointers.insert(0, pointers[-1])
        tuples = cgutils.pack_array(builder, pointers), *values[1:]
        address, its_context, its_data = map(cgutils.intp_t, _open_capsule(capsule(), _LAYOUT)[:3])
        on_stack = [cgutils.alloca_once_value(builder, each) for each in tuples]
        arguments = its_context, *on_stack, its_data
        kind = ir.FunctionType(cgutils.int32_t, [each.type for each in arguments])
        builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
        return builder.load(pointers[-1])

    @intrinsic
    def loop(typing: Any, operands: Any, counts: Any, strides: Any) -> Any:
        integers = (types.UniTuple(types.intp, len(each)) for each in (counts, strides))
        return types.float64(operands, *integers), emit

    return loop
