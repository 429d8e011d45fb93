"""What a compiled rule has read from outside itself, and whether that has changed since."""

import inspect
from copy import deepcopy
from dataclasses import is_dataclass
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from marlpe.critics.kernels.custom.stand_ins.arithmetic import LARGEST_INTEGER
from marlpe.critics.kernels.custom.sweep import MOST_SETTINGS

_NUMBERS = bool, int, float, np.bool_, np.int64, np.float64
_CHANGING = object()


class NotCompilable(Exception):
    """Says why a rule stays in Python."""


class Lookup(NamedTuple):
    """An attribute of the `holder`, or else one of that function's global or outer variables.

    The holder is `None` for the critic, and may be another lookup.
    """

    holder: Any
    name: str
    is_variable: bool = False

    def __call__(self, critic: Any) -> Any:
        holder, name, is_variable = self
        if not is_variable:
            return getattr(self.owner(critic), name)
        if name in holder.__code__.co_freevars:
            return holder.__closure__[holder.__code__.co_freevars.index(name)].cell_contents
        return (holder.__globals__ if name in holder.__globals__ else holder.__builtins__)[name]

    def owner(self, critic: Any) -> Any:
        """The object whose attribute it is."""
        if isinstance(self.holder, Lookup):
            return self.holder(critic)
        return critic if self.holder is None else self.holder


class Lookups:
    """Those of one rule.

    Attributes:
        settings: the critic's numbers. They are passed in, so a search over them compiles once.
    """

    def __init__(self) -> None:
        self.settings: list[Lookup] = []
        self._found: dict[Lookup, tuple[Any, Any]] = {}  # the value if it is fixed; its essence
        self._copies: dict[int, Any] = {}

    def read(self, lookup: Lookup, critic: Any) -> Any:
        """The value, which is noted."""
        value = lookup(critic)
        if not (lookup.is_variable or _is_stored(lookup, critic)):
            raise NotCompilable(f"it reads the property {lookup.name}")
        if lookup not in self._found and _is_setting(lookup, value):
            self.settings.append(lookup)
        if len(self.settings) > MOST_SETTINGS:
            raise NotCompilable(f"it reads more than {MOST_SETTINGS} settings")
        is_fixed = not (isinstance(value, tuple | np.ndarray) or inspect.ismethod(value))
        self._found[lookup] = value if is_fixed else _CHANGING, _essence(lookup, value)
        return value

    def own_copy(self, value: Any) -> Any:
        """One that nobody changes or frees: compiled code reads a large array where it lies."""
        return deepcopy(value, self._copies) if isinstance(value, tuple | np.ndarray) else value

    def still_hold(self, critic: Any) -> bool:
        """Whether the compiled rule is right for this critic, now."""
        try:
            for lookup, (found, essence) in self._found.items():
                value = lookup(critic)
                if value is not found and _essence(lookup, value) != essence:
                    return False
        except (AttributeError, KeyError, ValueError, NotCompilable):  # such as a deleted name
            return False
        return True


def is_namespace(value: Any) -> bool:
    """Whether a rule may read this object's attributes, though it can do nothing else with it."""
    if isinstance(value, ModuleType | SimpleNamespace):
        return True
    is_network = hasattr(type(value), "n_agents")
    return (is_network or is_dataclass(value)) and not callable(value)


def _is_stored(lookup: Lookup, critic: Any) -> bool:
    """Whether an attribute is data. One that is computed could change within a call."""
    owner = lookup.owner(critic)
    if inspect.isfunction(owner) or inspect.ismodule(owner):
        return True
    if lookup == Lookup(Lookup(None, "network"), "n_agents"):
        return True
    stored = inspect.getattr_static(owner, lookup.name)
    return callable(stored) or not hasattr(stored, "__get__")


def _is_setting(lookup: Lookup, value: Any) -> bool:
    while isinstance(lookup.holder, Lookup):
        lookup = lookup.holder
    return lookup.holder is None and type(value) in _NUMBERS


def _essence(lookup: Lookup, value: Any) -> Any:
    """All that compiled code relies on in a value."""
    kind = type(value)
    if kind in (int, np.int64) and abs(value) >= LARGEST_INTEGER:
        raise NotCompilable(f"{lookup.name} is too large an integer")
    if _is_setting(lookup, value):
        return kind
    if kind is tuple and not any(map(callable, value)):
        return tuple(_essence(Lookup(value, lookup.name), each) for each in value)
    if kind is np.ndarray and value.flags.c_contiguous:  # the order of a sum follows the layout
        return value.dtype, value.shape, value.tobytes()
    if inspect.ismethod(value):
        return value.__func__
    if is_namespace(value):
        return kind
    if kind in _NUMBERS or isinstance(value, str | CodeType | None) or callable(value):
        return kind, value
    raise NotCompilable(f"it reads {lookup.name}, which is a {kind.__name__}")
