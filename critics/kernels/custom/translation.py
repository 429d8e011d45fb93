"""A user's function, in the form in which Numba computes just what Python would.

Numba alone would freeze the globals that a function reads, draw random numbers of its own, and
round some results otherwise. So two passes join its compiler. The first replaces each name that a
function looks up with its word in the vocabulary, and notes what it found, so that a later change
is noticed. The second, in `typed_passes.py`, checks the types. Either raises `NotCompilable` for
what it does not know.
"""

import dis
import inspect
import math
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from numba.core import analysis, ir, ir_utils
from numba.core.compiler import DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.dispatcher import Dispatcher
from numba.core.typed_passes import NopythonRewrites, NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes

from marlpe._core.numerics.pipelines import RuleCompiler
from marlpe.critics.kernels.custom import vocabulary
from marlpe.critics.kernels.custom.inlining import inlined
from marlpe.critics.kernels.custom.lookups import Lookup, Lookups, NotCompilable, is_namespace
from marlpe.critics.kernels.custom.mixed_numbers import MixedNumbers
from marlpe.critics.kernels.custom.stand_ins.arithmetic import count_turn
from marlpe.critics.kernels.custom.stand_ins.assignments import (
    flat_target,
    require_fitting,
    safe_operand,
)
from marlpe.critics.kernels.custom.stand_ins.rows import transposed
from marlpe.critics.kernels.custom.typed_passes import CheckTypes, FuseExpressions

_SYNTAX = bool, slice, tuple, AssertionError  # which Numba itself puts in, as if they were globals
_placeholder = inlined(lambda: ...)  # for a namespace; `CheckTypes` allows no operation on it


class Translation:
    """That of one of a critic's rules, and of the functions that it calls.

    Args:
        functions: the vocabulary.

    Attributes:
        lookups: what those functions have been found to read, once they are compiled.
    """

    def __init__(self, critic: Any, functions: dict[Any, Any]) -> None:
        self.critic = critic
        self.lookups = Lookups()
        self.mixed_numbers = MixedNumbers()
        self._functions = functions
        self._twins: dict[tuple[FunctionType, bool], Callable[..., Any]] = {}

    def of(self, value: Any) -> Any:
        """What compiled code has in the place of a value. A method takes the settings first."""
        if isinstance(value, Dispatcher) and self._functions is vocabulary.FOR_ARRAYS:
            _require_pure(value.py_func)
            return value  # Python calls the same compiled code
        if inspect.ismethod(value) and value.__self__ is self.critic:
            return self._twin(value.__func__, is_method=True)
        if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
            return self.lookups.own_copy(value)
        if value in self._functions:
            return self._functions[value]
        return self._twin(value, is_method=False)

    def _twin(self, function: Any, is_method: bool) -> Callable[..., Any]:
        """A copy of a user's function that compiled code can call."""
        if not inspect.isfunction(function) or function.__module__.startswith(("numpy", "scipy")):
            raise NotCompilable(f"it calls {getattr(function, '__name__', function)}")
        if (function, is_method) not in self._twins:
            _require_plain(function.__code__)
            for name in ("__code__", "__defaults__"):
                self.lookups.read(Lookup(function, name), self.critic)
            defaults = self.lookups.own_copy(function.__defaults__)
            parts = function.__code__, function.__globals__, None, defaults
            twin = FunctionType(*parts, function.__closure__)
            compiler = type(
                "TwinCompiler", (_Compiler,), {"source": _Source(self, function, is_method)}
            )
            self._twins[function, is_method] = inlined(
                twin, pipeline_class=compiler, boundscheck=True
            )
        return self._twins[function, is_method]


def _require_plain(code: CodeType) -> None:
    """Numba would not store to a `nonlocal`, and a handler would catch a stand-in's exception."""
    stored = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    if stored & set(code.co_freevars) or code.co_exceptiontable:
        raise NotCompilable("it uses nonlocal, try or with")
    for inner in filter(inspect.iscode, code.co_consts):
        _require_plain(inner)


def _require_pure(function: Any) -> None:
    """Refuse a user's own Numba function if it could print, draw, or call anything unknown."""
    code = function.__code__
    outer = inspect.getclosurevars(function)
    values = {**outer.globals, **outer.nonlocals}.values()
    is_known = (each is np or each is math or isinstance(each, int | float) for each in values)
    has_inner = any(map(inspect.iscode, code.co_consts))
    if {"random", "print"} & set(code.co_names) or has_inner or not all(is_known):
        raise NotCompilable(f"it calls {function.__name__}, which may have a side effect")


class _Source(NamedTuple):
    translation: Translation
    function: FunctionType
    is_method: bool


class _Compiler(RuleCompiler):
    source: _Source

    def define_pipelines(self) -> list[Any]:
        self.state.source = self.source
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_ReplaceNames, InlineClosureLikes)
        passes.add_pass_after(CheckTypes, NopythonTypeInference)
        passes.add_pass_after(FuseExpressions, NopythonRewrites)
        passes.passes = [each for each in passes.passes if each[0] is not NopythonRewrites]
        passes.finalize()
        return [passes]


@register_pass(mutates_CFG=False, analysis_only=False)
class _ReplaceNames(FunctionPass):
    _name = "marlpe_replace_names"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        _require_set_variables(code.blocks)
        rewriter = _Rewriter(state.source, code)
        for block in code.blocks.values():
            block.body = rewriter.rewritten(block)
        rewriter.limit_while_loops()
        state.calls_own_code = rewriter.calls_own_code
        code._definitions = ir_utils.build_definitions(code.blocks)
        state.typingctx.refresh()  # to know of the functions that this one calls
        return True


def _require_set_variables(blocks: dict[int, Any]) -> None:
    """Where Python would raise for a variable that is not set, Numba reads zeros."""
    uses, definitions = analysis.compute_use_defs(blocks)
    unset: dict[int, set[str]] = {label: set() for label in blocks}
    paths = [(min(blocks), set().union(*uses.values()))]
    while paths:
        label, names = paths.pop()
        if found := names & uses[label]:
            raise NotCompilable(f"it may read {found.pop()} before it is set")
        if names := names - definitions[label] - unset[label]:
            unset[label] |= names
            paths += [(after, names) for after in blocks[label].terminator.get_targets()]


class _Rewriter:
    """Rewrites a function's statements, each of which applies one operation to variables."""

    def __init__(self, source: _Source, code: Any) -> None:
        self._translation, self._function, self._is_method = source
        self._critic = source.translation.critic
        self._code = code
        self.calls_own_code = False
        self._tuples = [each for block in code.blocks.values() for each in self._sequences(block)]

    def rewritten(self, block: Any) -> list[Any]:
        self._scope, self._body = block.scope, []
        for statement in block.body:
            self._place = statement.loc
            if isinstance(statement, ir.Assign):
                value = self._value(statement.value, statement.target)
                statement = ir.Assign(value, statement.target, self._place)
            elif isinstance(statement, ir.SetItem):
                statement = self._assignment(statement.target, statement.index, statement.value)
            elif isinstance(statement, ir.SetAttr):
                raise NotCompilable(f"it sets the attribute {statement.attr}")
            self._body.append(statement)
        return self._body

    def limit_while_loops(self) -> None:
        """One may never end on the trial's random arrays, and Ctrl-C would not stop it."""
        blocks = self._code.blocks
        turns = self._scope.redefine("$turns", self._place)
        blocks[min(blocks)].prepend(ir.Assign(ir.Const(0, self._place), turns, self._place))
        for header in analysis.compute_cfg_from_blocks(blocks).loops():
            if not any(blocks[header].find_exprs("iternext")):
                self._body = []
                self._body.append(ir.Assign(self._call(count_turn, turns), turns, self._place))
                blocks[header].body[-1:-1] = self._body

    def _sequences(self, block: Any) -> Iterator[Any]:
        """The variables that may be tuples in the place of lists. As an index, one would differ."""
        for cast in block.find_exprs("cast"):  # which comes before every `return`
            yield cast.value
        for call in block.find_exprs("call"):
            lookup = self._lookup(self._definition(call.func))
            if lookup and any(lookup(self._critic) is join for join in vocabulary.JOINS):
                yield from (each for each in call.args[:1] if each.is_temp)

    def _value(self, node: Any, target: Any) -> Any:
        if lookup := self._lookup(node):
            return self._looked_up(lookup)
        match getattr(node, "op", None):
            case "getitem":
                self._check_index(node.value, node.index)
            case "getattr" if node.attr == "T":
                return self._call(transposed, node.value)
            case "getattr" if node.attr not in vocabulary.ATTRIBUTES:
                if node.attr not in vocabulary.METHODS:
                    raise NotCompilable(f"it reads the attribute {node.attr}")
                return self._global(self._translation.of(getattr(np, node.attr)))
            case "call" if receiver := self._receiver(node.func):
                node.args = [receiver, *node.args]
            case "binop" | "inplace_binop" if node.fn in vocabulary.REFUSED_OPERATORS:
                raise NotCompilable(f"it uses the operator {node.fn.__name__}")
            case "binop" if node.fn in vocabulary.CALLED_OPERATORS:
                return self._call(self._translation.of(node.fn), node.lhs, node.rhs)
            case "inplace_binop":
                node.rhs = self._variable(self._call(safe_operand, node.lhs, node.rhs))
            case "build_list" if target in self._tuples:
                return ir.Expr.build_tuple(node.items, self._place)
            case "make_function":
                self.calls_own_code = True
                return ir.Const(None, self._place)  # where it is called, it has been inlined
        return node

    def _check_index(self, array: Any, index: Any) -> None:
        if not isinstance(self._definition(index), ir.Const):  # each check takes time to compile
            self._variable(self._call(require_fitting, array, index))

    def _assignment(self, array: Any, index: Any, value: Any) -> Any:
        self._check_index(array, index)
        both = self._variable(self._call(flat_target, array, index, value))
        array, index = (self._variable(self._item(both, place)) for place in range(2))
        return ir.SetItem(array, index, value, self._place)

    def _lookup(self, node: Any) -> Lookup | None:
        """Where Python finds this value, unless the function computes it or is given it."""
        if isinstance(node, ir.Global | ir.FreeVar):
            is_syntax = any(node.value is each for each in _SYNTAX)
            return None if is_syntax else Lookup(self._function, node.name, is_variable=True)
        if getattr(node, "op", None) != "getattr":
            return None
        holder = self._definition(node.value)
        if self._is_method and isinstance(holder, ir.Arg) and holder.index == 0:
            return Lookup(None, node.attr)
        if (lookup := self._lookup(holder)) and is_namespace(lookup(self._critic)):
            return Lookup(lookup, node.attr)
        return None

    def _looked_up(self, lookup: Lookup) -> Any:
        lookups = self._translation.lookups
        value = lookups.read(lookup, self._critic)
        if is_namespace(value):  # no constant, or Numba would settle an `is` before the check
            return self._call(_placeholder)
        if lookup not in lookups.settings:
            self.calls_own_code |= isinstance(value, FunctionType | MethodType | Dispatcher)
            return self._global(self._translation.of(value))
        number = self._item(self._settings(), lookups.settings.index(lookup))
        return self._call(type(np.asarray(value).item()), self._variable(number))

    def _settings(self) -> Any:
        """The variable that is `self` in Python."""
        return self._scope.get_exact(self._code.arg_names[0])

    def _receiver(self, called: Any) -> Any:
        """The variable whose method is called, if that method has been replaced by a function."""
        node = self._definition(called)
        if getattr(node, "op", None) != "getattr":
            return None
        if lookup := self._lookup(node):
            return self._settings() if inspect.ismethod(lookup(self._critic)) else None
        return node.value if node.attr in vocabulary.METHODS else None

    def _definition(self, variable: Any) -> Any:
        return ir_utils.guard(ir_utils.get_definition, self._code, variable)

    def _call(self, function: Any, *arguments: Any) -> Any:
        return ir.Expr.call(self._variable(self._global(function)), arguments, (), self._place)

    def _item(self, variable: Any, place: int) -> Any:
        return ir.Expr.static_getitem(variable, place, None, self._place)

    def _global(self, value: Any) -> Any:
        return ir.Global(getattr(value, "__name__", "value"), value, self._place)

    def _variable(self, node: Any) -> Any:
        variable = self._scope.redefine("$translated", self._place)
        self._body.append(ir.Assign(node, variable, self._place))
        return variable
