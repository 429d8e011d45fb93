"""What a compiled rule has read from outside itself, and whether that has changed since."""

import inspect
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from marlpe.critics.kernels.custom.stand_ins import LARGEST_INTEGER
from marlpe.critics.kernels.custom.sweep import MOST_SETTINGS

_NUMBERS = bool, int, float, np.bool_, np.int64, np.float64
_CHANGING = object()


class NotCompilable(Exception):
    """Says why a rule stays in Python."""


class Lookup(NamedTuple):
    """An attribute of the `holder`, which is `None` for the critic; or a function's variable."""

    holder: Any
    name: str
    is_variable: bool = False

    def __call__(self, critic: Any) -> Any:
        holder, name, is_variable = self
        if not is_variable:
            return getattr(critic if holder is None else holder, name)
        if name in holder.__code__.co_freevars:
            return holder.__closure__[holder.__code__.co_freevars.index(name)].cell_contents
        return (holder.__globals__ if name in holder.__globals__ else holder.__builtins__)[name]


class Lookups:
    """Those of one rule.

    Attributes:
        settings: the critic's numbers. They are passed in, so a search over them compiles once.
    """

    def __init__(self) -> None:
        self.settings: list[Lookup] = []
        self._found: dict[Lookup, tuple[Any, Any]] = {}  # the value if it is fixed; its essence

    def read(self, lookup: Lookup, critic: Any) -> Any:
        """The value, which is noted."""
        if lookup.holder is None:
            attribute = inspect.getattr_static(critic, lookup.name)
            if hasattr(attribute, "__get__") and not callable(attribute):
                raise NotCompilable(f"it reads the property {lookup.name}")
        value = lookup(critic)
        if lookup not in self._found and _is_setting(lookup, value):
            self.settings.append(lookup)
        if len(self.settings) > MOST_SETTINGS:
            raise NotCompilable(f"it reads more than {MOST_SETTINGS} settings")
        is_fixed = not (isinstance(value, tuple | np.ndarray) or inspect.ismethod(value))
        self._found[lookup] = value if is_fixed else _CHANGING, _essence(lookup, value)
        return value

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


def _is_setting(lookup: Lookup, value: Any) -> bool:
    return lookup.holder is None and type(value) in _NUMBERS


def _essence(lookup: Lookup, value: Any) -> Any:
    """All that compiled code relies on in a value."""
    kind = type(value)
    if kind is int and abs(value) >= LARGEST_INTEGER:
        raise NotCompilable(f"{lookup.name} is too large an integer")
    if _is_setting(lookup, value):
        return kind
    if kind is tuple and not any(map(callable, value)):
        return tuple(_essence(Lookup(value, lookup.name), each) for each in value)
    if kind is np.ndarray:
        return value.dtype, value.shape, value.tobytes()
    if inspect.ismethod(value):
        return value.__func__
    if (
        kind in _NUMBERS
        or value is None
        or isinstance(value, str | ModuleType | CodeType)
        or callable(value)
    ):
        return kind, value
    raise NotCompilable(f"it reads {lookup.name}, which is a {kind.__name__}")
