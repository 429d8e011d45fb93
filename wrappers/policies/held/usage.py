"""What a policy's code does with attributes and variables, read from its bytecode.

Any instruction that is not known only to write counts as reading. So bytecode that is new to this
module can make a record pass for memory, but not memory for a record.
"""

import dis
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise, product
from types import CodeType, FunctionType, ModuleType
from typing import Any

from marlpe.wrappers.policies.held.search import code_within, functions_in, named_by, package_of

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")
_VARIABLE_STORES = ("STORE_GLOBAL", "STORE_DEREF")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
# Instructions that end a statement, and how deep in the stack is what they change or drop.
_SINKS = {"POP_TOP": 1, "STORE_ATTR": 1, "STORE_SUBSCR": 2, "STORE_SLICE": 3}
# Instructions after which the value may live on elsewhere, or decide what runs next.
_PASSING_ON = ("STORE", "SWAP", "COPY", "YIELD", "RETURN", "JUMP", "POP_JUMP", "FOR_ITER")
_WRITING = (*_SINKS, "STORE_DEREF", "DELETE")
_CLEARING_METHODS = ("reset", "clear", "fill", "zero", "init")
_CHANGING_METHODS = {"pop", "popleft", "popitem", "setdefault", "append", "update"}


@dataclass
class Usage:
    """The names of attributes, by what some code does with them.

    Attributes:
        read: it may use their values.
        measured: it takes their `len`, which does not count as reading.
        assigned: it gives them new values.
        changed: it may change their values in place.
        cleared: it overwrites or empties them, rather than adds to them.
        tables: it writes them under a varying key or index.
        cursors: pairs of such a table, and an attribute that the same function advances.
        variables: not attributes, but the globals and closure's variables whose values it may use.
        rebound, altered: such variables that it gives new values, or may change in place.
        may_write: whether it may change any object.
    """

    read: set[str] = field(default_factory=set)
    measured: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    cleared: set[str] = field(default_factory=set)
    tables: set[str] = field(default_factory=set)
    cursors: set[tuple[str, str]] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    rebound: set[str] = field(default_factory=set)
    altered: set[str] = field(default_factory=set)
    may_write: bool = False

    def add(self, other: "Usage") -> None:
        """Count what other code does as well."""
        for name, uses in vars(other).items():
            vars(self)[name] |= uses


def usage_of(entries: Iterable[FunctionType], members: Sequence[tuple[str, Any]]) -> Usage:
    """Of these functions and all that they may call, among the named `members` of objects."""
    usage = Usage()
    known: set[FunctionType] = set()
    waiting = list(entries)
    while True:
        for function in waiting:  # the list grows
            if function not in known:
                known.add(function)
                usage.add(usage_of_function(function))
                waiting += [each for thing in named_by(function) for each in _called(thing)]
        names = usage.read | usage.measured | usage.assigned | usage.changed
        waiting = [each for each in functions_named(names, members) if each not in known]
        if not waiting:
            return usage


def functions_named(names: set[str], members: Sequence[tuple[str, Any]]) -> list[FunctionType]:
    """The functions behind those members that have one of these names."""
    return [each for name, member in members if name in names for each in _called(member)]


def _called(thing: Any) -> list[FunctionType]:
    return functions_in(thing) if isinstance(thing, property) or callable(thing) else []


def usage_of_function(function: FunctionType) -> Usage:
    """Of its own code. The result is cached, and must not be changed."""
    if package_of(function) == "torch" and not hasattr(function, "__wrapped__"):
        return Usage()  # its machinery for hooks and attributes changes nothing by itself
    scope = function.__globals__
    modules = [name for name in function.__code__.co_names if type(scope.get(name)) is ModuleType]
    return _usage_of_code(function.__code__, tuple(modules))


@lru_cache(1024)
def _usage_of_code(code: CodeType, modules: tuple[str, ...]) -> Usage:
    usage = Usage()
    for block in code_within(code):
        usage.add(_usage_of_block(block, modules))
    return usage


def _usage_of_block(code: CodeType, modules: tuple[str, ...]) -> Usage:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    usage = Usage(may_write=any(map(_may_write, steps)))
    if not {"getattr", "attrgetter"}.isdisjoint(code.co_names):
        usage.read |= {constant for constant in code.co_consts if isinstance(constant, str)}
    counted = set()  # as in `self.calls += 1`
    for number, step in enumerate(steps):
        if step.opname in _VARIABLE_STORES:
            usage.rebound.add(step.argval)
        if step.opcode not in dis.hasname and step.opname not in _VARIABLE_LOADS:
            continue
        name = step.argval
        previous = steps[number - 1]
        if step.opname in _VARIABLE_LOADS:
            if _sink(steps[number + 1 :]) is not None:
                usage.altered.add(name)
            elif not _is_count(name, steps[number + 1 : number + 4]):
                usage.variables.add(name)
        elif previous.opname == "LOAD_GLOBAL" and previous.argval in modules:
            continue  # `np.log` says nothing of `self.log`
        elif step.opname == "STORE_ATTR":
            usage.assigned.add(name)
        elif step.opname not in _ATTRIBUTE_LOADS:
            usage.read.add(name)
        elif previous.opname == "COPY":
            counted.add(name)
        elif steps[number - 2].argval == "len" and steps[number + 1].opname.endswith("CALL"):
            usage.measured.add(name)
        else:
            _note_load(usage, name, steps[number + 1 :])
    usage.read |= counted - usage.assigned
    usage.changed |= counted
    usage.cleared |= usage.assigned - counted
    usage.cursors = set(product(usage.tables, usage.assigned & usage.read))
    return usage


def _is_count(name: str, steps: Sequence[dis.Instruction]) -> bool:
    """Whether these, after the load of a variable, only count with it, as in `calls += 1`."""
    if len(steps) < 3 or steps[0].opname not in _CONSTANT_LOADS:
        return False
    return steps[1].argrepr == "+=" and steps[2].argval == name


def _note_load(usage: Usage, name: str, steps: Sequence[dis.Instruction]) -> None:
    """Note what these instructions do with the attribute that has just been loaded."""
    sink = _sink(steps)
    method = steps[0].argval if steps[0].opname in _ATTRIBUTE_LOADS else ""
    is_key_constant = steps[0].opname in _CONSTANT_LOADS
    (usage.changed if sink else usage.read).add(name)
    if method == "setdefault" or (sink in ("STORE_SUBSCR", "COPY") and not is_key_constant):
        usage.tables.add(name)
    elif sink and (sink.startswith("STORE") or method.startswith(_CLEARING_METHODS)):
        usage.cleared.add(name)


def _sink(steps: Sequence[dis.Instruction]) -> str | None:
    """The one of these instructions that only changes or drops the value on top of the stack.

    `None` if they may use the value.
    """
    depth = 1
    for step, following in pairwise(steps):
        if _SINKS.get(step.opname) == depth:
            return step.opname
        if step.opname == following.opname == "COPY" and step.arg == following.arg == depth == 2:
            return step.opname  # as in `self.counts[action] += 1`
        depth += dis.stack_effect(step.opcode, step.arg)
        if depth < 1 or step.opname.startswith(_PASSING_ON):
            break
    return None


def _may_write(step: dis.Instruction) -> bool:
    if step.opname in _ATTRIBUTE_LOADS:  # torch's methods that work in place end with an underscore
        return step.argval in _CHANGING_METHODS or step.argval.endswith("_")
    is_in_place = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    return is_in_place or step.opname.startswith(_WRITING)
