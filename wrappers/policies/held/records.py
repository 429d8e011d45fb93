"""Which attributes of an object are records, which its agents share, and no memory.

Actions can depend only on what the code reads. What it only adds to, such as a log or a count of
calls, is a record for its user.
"""

from collections import defaultdict
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from marlpe.wrappers.policies.held.owners import entry_functions, has_reset, reached_by
from marlpe.wrappers.policies.held.search import (
    attributes,
    functions_in,
    is_library,
    package_of,
    variables_of,
)
from marlpe.wrappers.policies.held.stores import Inventory, store_of_contents
from marlpe.wrappers.policies.held.usage import functions_named, usage_of, usage_of_function

# Python or torch calls these, though the code need not name them.
_IMPLICIT = {"__call__", "__getattr__", "__getitem__", "__iter__", "__len__", "__next__", "forward"}


class Code:
    """That of an object and its parts, as far as its `reset` and these functions may reach it.

    Attributes:
        may_write: whether it changes anything.
        changed: the attributes whose values it may change in place.
    """

    def __init__(self, owner: Any, entries: Iterable[FunctionType]) -> None:
        inventory = Inventory(owner, (), ())
        kinds = dict.fromkeys(base for holder in inventory.holders for base in type(holder).__mro__)
        scopes = [*map(vars, kinds), *map(attributes, inventory.holders)]
        self._members = [member for scope in scopes for member in scope.items()]
        resets = functions_in(getattr(owner, "reset", None))
        implicit = functions_named(_IMPLICIT, self._members)
        self._entries = [*entries, *resets, *implicit]
        self._usage = usage_of(self._entries, self._members)
        self._of_reset = usage_of(resets, self._members)
        self.may_write = self._usage.may_write or inventory.has_hidden_code or has_reset(owner)
        self.changed = self._usage.changed

    def records(self, is_shared: bool, may_learn: bool) -> set[str]:
        """The names of the attributes that are no memory.

        Args:
            is_shared: the object serves several agents or copies.
            may_learn: it is in a training loop.
        """
        usage = self._usage
        records = (usage.assigned | usage.changed) - usage.read - usage.measured
        if may_learn:
            records |= self._learnt()
        if is_shared:  # what a reset clears is memory, even if no reader of it was found
            records -= self._of_reset.cleared | self._of_reset.tables
        return records

    def has_memory(self) -> bool:
        """Whether the user's code writes an attribute that it also reads.

        A library's code is left out, since it writes much for its own use, such as caches.
        """
        members = [(name, value) for name, value in self._members if not _is_librarys(value)]
        usage = usage_of([each for each in self._entries if not _is_librarys(each)], members)
        arrays = {
            name for name, value in self._members if value is None or store_of_contents(value)
        }
        written = usage.assigned | (usage.changed & arrays)
        return not written.isdisjoint(usage.read | usage.measured)

    def _learnt(self) -> set[str]:
        """What a learner's agents build up together, although its code reads it.

        That is a dict that only grows, as a Q-table does, or a buffer with its cursor.
        """
        usage = self._usage
        buffers = usage.changed - usage.read  # of which the code may still take the length
        growing = buffers | self._holding(defaultdict) | (self._holding(dict) & usage.tables)
        cursors = {cursor for table, cursor in usage.cursors if table in buffers}
        return (growing - usage.cleared) | (cursors & self._holding(int))

    def _holding(self, kind: type) -> set[str]:
        return {name for name, value in self._members if isinstance(value, kind)}


def keeps_memory(part: Any) -> bool:
    """Whether a part of a policy has a `reset`, or the user's code in it reads what it writes."""
    reached = reached_by(part)
    functions = [each for each in reached if type(each) is FunctionType]
    if any(map(has_reset, reached)) or any(map(_remembers_in_variables, functions)):
        return True
    entries = [*entry_functions(part), *functions]
    objects = [each for each in reached if type(each) is not FunctionType]
    return any(Code(each, entries).has_memory() for each in objects)


def _remembers_in_variables(function: FunctionType) -> bool:
    if _is_librarys(function):
        return False
    usage = usage_of_function(function)
    variables = variables_of(function)
    arrays = {name for name, value in variables.items() if store_of_contents(value)}
    written = (usage.rebound & set(variables)) | (usage.altered & arrays)
    return not written.isdisjoint(usage.variables)


def _is_librarys(member: Any) -> bool:
    """Whether it is a function, a method or a property of a library."""
    return any(is_library(package_of(function)) for function in functions_in(member))
