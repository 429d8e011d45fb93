"""Numbers whose type depends on the path taken, as in `min(1, x)`. Numba gives each just one type.

An integer that is held as a float acts the same, until it decides an array's type: NumPy then makes
an array of integers, which rounds what is stored in it.
"""

from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core import ir, ir_utils

from marlpe.critics.kernels.custom.lookups import NotCompilable
from marlpe.critics.kernels.custom.stand_ins.kinds import holds

_NUMBERS = {types.Boolean, types.Integer, types.Float}


class MixedNumbers:
    """The check of one rule, with the functions that it calls, since they pass numbers around."""

    def __init__(self) -> None:
        self._may_hold_integer = False
        self._number_decides_array = False

    def check(self, code: Any, types_of: dict[str, Any]) -> None:
        for alternatives in _alternatives(code, types_of):
            for kinds in zip(*map(_items, alternatives), strict=False):
                numbers = _NUMBERS & {type(types.unliteral(kind)) for kind in kinds}
                if len(numbers) > 1 and types.Boolean in numbers:
                    raise NotCompilable("it has a value that may be a flag or a number")
                self._may_hold_integer |= len(numbers) > 1
        self._number_decides_array |= any(_decides_array(*each) for each in _uses(code, types_of))
        if self._may_hold_integer and self._number_decides_array:
            raise NotCompilable("it makes an array of a number that may be an integer or a float")


def _alternatives(code: Any, types_of: dict[str, Any]) -> Iterator[list[Any]]:
    """Each group of types of which Numba makes one."""
    returned = []
    for statement in _operations(code):
        node = statement.value
        kinds = [types_of[each.name] for each in node.list_vars()]
        if node.op == "phi":
            values = (each for each in node.incoming_values if isinstance(each, ir.Var))
            yield [types_of[each.name] for each in values]
        elif node.op == "build_list":
            yield kinds
        elif node.op == "cast":  # which comes before every `return`
            returned += kinds
        elif node.op == "call" and getattr(types_of[node.func.name], "typing_key", 0) in (min, max):
            yield [item for each in node.args for item in _items(types_of[each.name])]
    yield returned


def _uses(code: Any, types_of: dict[str, Any]) -> Iterator[tuple[Any, list[Any]]]:
    """The type of each operation's result, and those of its operands that are not written out."""
    for statement in _operations(code):
        operands = statement.value.list_vars()
        if not any(_is_written_float(code, each) for each in operands):
            kinds = [item for each in operands for item in _items(types_of[each.name])]
            yield types_of[statement.target.name], kinds


def _decides_array(result: Any, operands: list[Any]) -> bool:
    """Whether the result is an array of floats only because a number among the operands is one."""
    floats = [kind for kind in operands if holds(kind, types.Float)]
    has_only_numbers = bool(floats) and not any(isinstance(kind, types.Array) for kind in floats)
    return isinstance(result, types.Array) and holds(result, types.Float) and has_only_numbers


def _is_written_float(code: Any, variable: Any) -> bool:
    node = ir_utils.guard(ir_utils.get_definition, code, variable)
    return isinstance(node, ir.Const) and isinstance(node.value, float)


def _operations(code: Any) -> Iterator[Any]:
    for block in code.blocks.values():
        yield from (each for each in block.find_insts(ir.Assign) if isinstance(each.value, ir.Expr))


def _items(kind: Any) -> list[Any]:
    if isinstance(kind, types.BaseTuple):
        return [item for each in kind for item in _items(each)]
    return [kind]
