"""The passes over a user's function that follow once Numba knows its types."""

import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NopythonRewrites

from marlpe.critics.kernels.custom import vocabulary
from marlpe.critics.kernels.custom.lookups import NotCompilable
from marlpe.critics.kernels.custom.stand_ins.arithmetic import integer_product
from marlpe.critics.kernels.custom.stand_ins.rows import dot

_DTYPES = types.float64, types.int64, types.boolean
_PLAIN_ARRAYS = types.float64[::1], types.float64[:, ::1]
_OPERATIONS = "unary", "binop", "inplace_binop"
_PRODUCTS = operator.mul, operator.imul
_UNLIKE_ON_FLAGS = operator.add, operator.iadd, operator.sub, operator.invert, operator.neg


@register_pass(mutates_CFG=False, analysis_only=False)
class CheckTypes(FunctionPass):
    """Refuses what Numba does otherwise than NumPy on these types, and checks integer products."""

    _name = "marlpe_check_types"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for kind in state.typemap.values():
            if isinstance(kind, types.Array) and kind.dtype not in _DTYPES:
                raise NotCompilable(f"it has an array of {kind.dtype}")
        for node, signature in state.calltypes.items():
            if not (isinstance(node, ir.Expr) and signature):
                continue
            _require_like_numpy(node, signature, state.typemap)
            is_product = node.op in _OPERATIONS and node.fn in _PRODUCTS
            if is_product and isinstance(signature.return_type, types.Integer):
                node.fn = node.immutable_fn = integer_product
            elif node.op == "inplace_binop" and signature.args[0] in _PLAIN_ARRAYS:
                node.fn = vocabulary.IN_PLACE.get(node.fn, node.fn)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class FuseExpressions(NopythonRewrites):
    """One loop for a whole expression, unless a function might change an array in its midst."""

    _name = "marlpe_fuse_expressions"

    def run_pass(self, state: Any) -> bool:
        return not state.calls_own_code and super().run_pass(state)


def _require_like_numpy(node: Any, signature: Any, types_of: dict[str, Any]) -> None:
    operands = [types_of[each.name] for each in node.list_vars()]
    if node.op.endswith("getitem"):
        index = signature.args[1]
        picks = isinstance(index, types.BaseTuple) and any(map(_is_sequence, index))
        if picks and getattr(signature.return_type, "ndim", 0) > 1:  # NumPy sums those otherwise
            raise NotCompilable("it picks columns by an array")
    elif types.ellipsis in operands:
        raise NotCompilable("it uses an object, and not just its attributes")
    are_flags = all(isinstance(kind, types.Boolean) for kind in operands)
    if are_flags and node.op in _OPERATIONS and node.fn in _UNLIKE_ON_FLAGS:
        raise NotCompilable("it computes with flags, which Python and NumPy do differently")
    called = getattr(types_of[node.func.name], "typing_key", None) if node.op == "call" else None
    if isinstance(called, np.ufunc) and len(signature.args) > called.nin:
        raise NotCompilable("it gives a ufunc an output, which may overlap an input")
    if called is not dot and any(map(_is_transposed, operands)):
        raise NotCompilable("it uses a transpose outside of a matrix product")


def _is_transposed(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(_is_transposed, kind))
    return isinstance(kind, types.Array) and kind.layout == "F"


def _is_sequence(kind: Any) -> bool:
    return isinstance(kind, types.Array | types.List | types.BaseTuple)
