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
from marlpe.critics.kernels.custom.stand_ins.arithmetic import integer_product, rounded
from marlpe.critics.kernels.custom.stand_ins.kinds import holds, is_mask
from marlpe.critics.kernels.custom.stand_ins.rows import dot, transposed

_DTYPES = types.float64, types.int64, types.boolean
_PLAIN_ARRAYS = types.float64[::1], types.float64[:, ::1]
_OPERATIONS = "unary", "binop", "inplace_binop"
_PRODUCTS = operator.mul, operator.imul
_LOGIC = {
    *(operator.and_, operator.or_, operator.xor, operator.not_, operator.eq, operator.ne),
    *(operator.iand, operator.ior, operator.ixor),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
}


@register_pass(mutates_CFG=False, analysis_only=False)
class CheckTypes(FunctionPass):
    """Refuses what Numba does otherwise than NumPy on these types, or replaces its operator."""

    _name = "marlpe_check_types"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for kind in state.typemap.values():
            if isinstance(kind, types.Array) and kind.dtype not in _DTYPES:
                raise NotCompilable(f"it has an array of {kind.dtype}")
        state.source.translation.mixed_numbers.check(state.func_ir, state.typemap)
        for block in state.func_ir.blocks.values():
            for statement in block.body:
                _require_transposes_in_products(statement, state.typemap)
        for node, signature in list(state.calltypes.items()):
            if not (isinstance(node, ir.Expr) and signature):
                continue
            _require_like_numpy(node, signature, state.typemap)
            if node.op in _OPERATIONS:
                _replace_operator(node, signature)
            elif _called(node, state.typemap) in (np.maximum, np.minimum):
                _swap_operands(node, state)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class FuseExpressions(NopythonRewrites):
    """One loop for a whole expression, unless a function might change an array in its midst."""

    _name = "marlpe_fuse_expressions"

    def run_pass(self, state: Any) -> bool:
        return not state.calls_own_code and super().run_pass(state)


def _replace_operator(node: Any, signature: Any) -> None:
    result = signature.return_type
    if node.fn in _PRODUCTS and isinstance(result, types.Integer):
        node.fn = node.immutable_fn = integer_product
    elif node.op == "inplace_binop" and signature.args[0] in _PLAIN_ARRAYS:
        node.fn = vocabulary.IN_PLACE.get(node.fn, node.fn)
    elif is_mask(result):
        node.fn = vocabulary.ON_MASKS.get(node.fn, node.fn)
    elif isinstance(result, types.Array) and holds(result, types.Float):
        node.fn = vocabulary.ON_FLOATS.get(node.fn, node.fn)


def _swap_operands(call: Any, state: Any) -> None:
    """Of 0 and -0, NumPy gives the second and Numba the first. A stand-in would not be fused."""
    call.args = call.args[::-1]
    kinds = state.calltypes.pop(call).args[::-1]
    function = state.typemap[call.func.name]
    state.calltypes[call] = state.typingctx.resolve_function_type(function, kinds, {})


def _require_like_numpy(node: Any, signature: Any, types_of: dict[str, Any]) -> None:
    operands = [types_of[each.name] for each in node.list_vars()]
    if node.op.endswith("getitem"):
        index = signature.args[1]
        picks = isinstance(index, types.BaseTuple) and any(map(_is_sequence, index))
        if picks and getattr(signature.return_type, "ndim", 0) > 1:  # NumPy sums those otherwise
            raise NotCompilable("it picks columns by an array")
    elif types.ellipsis in operands:
        raise NotCompilable("it uses an object, and not just its attributes")
    called = _called(node, types_of)
    if isinstance(called, np.ufunc) and (node.vararg or node.kws):
        raise NotCompilable("it gives a ufunc its operands by * or by name")
    if _computes_with_flags(node, called, types_of):
        raise NotCompilable("it computes with flags, which Python and NumPy do differently")
    changes_array = node.op == "inplace_binop" and isinstance(signature.args[0], types.Array)
    if changes_array and node.immutable_fn in vocabulary.ON_FLOATS:
        raise NotCompilable("it uses //= or %= on an array")
    if called is rounded and holds(signature.args[0], types.Integer | types.Boolean):
        raise NotCompilable("it rounds integers")  # which would become floats
    if called == (types.Array, "fill") and holds(signature.recvr, types.Integer):
        raise NotCompilable("it fills an array of integers")  # NumPy raises for NaN
    if isinstance(called, np.ufunc) and len(signature.args) > called.nin:
        raise NotCompilable("it gives a ufunc an output, which may overlap an input")


def _computes_with_flags(node: Any, called: Any, types_of: dict[str, Any]) -> bool:
    """Whether it is arithmetic on single flags, which Numba takes for integers."""
    if node.op in _OPERATIONS:
        function, operands = node.fn, node.list_vars()
    elif isinstance(called, np.ufunc):
        function, operands = called, node.args
    else:
        return False
    are_flags = all(isinstance(types_of[each.name], types.Boolean) for each in operands)
    return are_flags and function not in _LOGIC


def _require_transposes_in_products(statement: Any, types_of: dict[str, Any]) -> None:
    """A transpose may also get another name, unless that may stand for an array in C order too."""
    if not any(_is_transposed(types_of[each.name]) for each in statement.list_vars()):
        return
    if isinstance(statement, ir.Assign):
        value = statement.value
        is_renaming = isinstance(value, ir.Var) or getattr(value, "op", None) == "phi"
        if is_renaming and _is_transposed(types_of[statement.target.name]):
            return
        if _called(value, types_of) in (transposed, dot):
            return
    raise NotCompilable("it uses a transpose outside of a matrix product")


def _called(node: Any, types_of: dict[str, Any]) -> Any:
    if getattr(node, "op", None) != "call":
        return None
    return getattr(types_of[node.func.name], "typing_key", None)


def _is_transposed(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.layout == "F"


def _is_sequence(kind: Any) -> bool:
    return isinstance(kind, types.Array | types.List | types.BaseTuple)
