"""What a policy's code does with attributes, read from its bytecode.

Actions can depend only on what the code reads. What it only adds to, such as a log or a count of
calls, is a record for its user, and no memory.
"""

import dis
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from marlpe.wrappers.policies.held.search import code_within, functions_in, named_by, package_of

_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
# Instructions that end a statement, and how deep in the stack is what they change or drop.
_SINKS = {"POP_TOP": 1, "STORE_ATTR": 1, "STORE_SUBSCR": 2}
# Instructions after which the value may live on elsewhere, or decide what runs next.
_PASSING_ON = ("STORE", "SWAP", "COPY", "YIELD", "RETURN", "JUMP", "POP_JUMP", "FOR_ITER")
_WRITES = {*_SINKS, "STORE_SLICE", "STORE_DEREF", "DELETE_ATTR", "DELETE_SUBSCR"}
_CHANGING_METHODS = {"pop", "popleft", "popitem", "setdefault", "append", "update"}
# Python or torch calls these, though the code need not name them.
_IMPLICIT = {"__call__", "__getattr__", "__getitem__", "__iter__", "__len__", "__next__", "forward"}


@dataclass(frozen=True)
class Usage:
    """Of some code.

    Attributes:
        named: the attributes that it names.
        read: those whose values it may use.
        may_write: whether it may change any object.
    """

    named: frozenset[str]
    read: frozenset[str]
    may_write: bool

    @property
    def records(self) -> frozenset[str]:
        """The attributes that it writes or adds to, but never reads."""
        return self.named - self.read


def usage_of(entries: Iterable[FunctionType], members: Sequence[tuple[str, Any]]) -> Usage:
    """Of these functions and all that they may call, among the named `members` of objects."""
    usages: dict[FunctionType, Usage] = {}
    names = {*_IMPLICIT, "reset"}
    waiting = list(entries)
    while True:
        waiting += [each for name, member in members if name in names for each in _called(member)]
        waiting = [function for function in waiting if function not in usages]
        if not waiting:
            return _joined(usages.values())
        for function in waiting:  # the list grows
            if function not in usages:
                usages[function] = _usage_of_function(function)
                names |= usages[function].named
                waiting += [each for thing in named_by(function) for each in _called(thing)]


def _called(thing: Any) -> list[FunctionType]:
    return functions_in(thing) if isinstance(thing, property) or callable(thing) else []


def _usage_of_function(function: FunctionType) -> Usage:
    if package_of(function) == "torch" and not hasattr(function, "__wrapped__"):
        return _joined([])  # its machinery for hooks and attributes changes nothing by itself
    return _usage_of_code(function.__code__)


@lru_cache(1024)
def _usage_of_code(code: CodeType) -> Usage:
    return _joined([_usage_of_block(block) for block in code_within(code)])


def _usage_of_block(code: CodeType) -> Usage:
    steps = list(dis.get_instructions(code))
    named = {step.argval for step in steps if step.opname in (*_LOADS, "STORE_ATTR")}
    read = {constant for constant in code.co_consts if isinstance(constant, str)}  # for getattr
    for number, step in enumerate(steps):
        is_increment = steps[number - 1].opname == "COPY"  # as in `self.calls += 1`
        if step.opname in _LOADS and not is_increment and _is_used(steps[number + 1 :]):
            read.add(step.argval)
    return Usage(frozenset(named | read), frozenset(read), any(map(_may_write, steps)))


def _is_used(steps: Sequence[dis.Instruction]) -> bool:
    """Whether these instructions use the value on top of the stack, or only change it."""
    depth = 1
    for step in steps:
        if _SINKS.get(step.opname) == depth:
            return False
        depth += dis.stack_effect(step.opcode, step.arg)
        if depth < 1 or step.opname.startswith(_PASSING_ON):
            break
    return True


def _may_write(step: dis.Instruction) -> bool:
    if step.opname in _LOADS:  # torch's methods that work in place end with an underscore
        return step.argval in _CHANGING_METHODS or step.argval.endswith("_")
    return step.opname in _WRITES or (step.opname == "BINARY_OP" and step.argrepr.endswith("="))


def _joined(usages: Iterable[Usage]) -> Usage:
    usages = list(usages)
    return Usage(
        named=frozenset().union(*(usage.named for usage in usages)),
        read=frozenset().union(*(usage.read for usage in usages)),
        may_write=any(usage.may_write for usage in usages),
    )
