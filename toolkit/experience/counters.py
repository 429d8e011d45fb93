"""The numbers in a user's objects and code that may count episodes, and moving those on."""

import gc
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from marlpe.wrappers.policies.held.search import is_library, named_by, package_of

_MOST_OBJECTS = 50_000  # that are searched for counters, the nearest first
_MOST_OF_LIST = 16  # entries that are taken for counters
_MOST_ADDED = 2**20  # to a history. A run for a precision may have no end in sight


class Number(NamedTuple):
    """A value, and where it was found: in a dict, a list, a class, or a closure's cell."""

    holder: Any
    key: Any
    value: Any

    def change(self) -> Any:
        """How far it has moved since it was found."""
        now = _entries(self.holder).get(self.key)
        return now - self.value if _is_finite_number(now) else 0

    @contextmanager
    def moved_on(self, times: int) -> Iterator[None]:
        """As if that change had happened so many times. The holder may outlive the task."""
        self._set(self.value + times * self.change())
        try:
            yield
        finally:
            self._set(self.value)

    def _set(self, value: Any) -> None:
        if isinstance(self.holder, type | CellType):
            setattr(self.holder, self.key, value)
        else:
            with suppress(IndexError):  # a list may have shrunk
                self.holder[self.key] = value


class Length(NamedTuple):
    """That which a list had when it was found. A history counts episodes as a number does."""

    holder: list[Any] | deque[Any]
    value: int

    def change(self) -> int:
        return max(len(self.holder) - self.value, 0)

    @contextmanager
    def moved_on(self, times: int) -> Iterator[None]:
        items = list(self.holder)
        self.holder.extend(islice(cycle(items[self.value :]), min(times, _MOST_ADDED)))
        try:
            yield
        finally:
            self.holder.clear()
            self.holder.extend(items)


def numbers_in(root: Any) -> Iterator[Number | Length]:
    """Those in all that it holds, but for marlpe's own, and in the modules of the user's code."""
    objects = _objects_in(root)
    ours = {id(getattr(each, "__dict__", None)) for each in objects if _is_ours(type(each))}
    holders: list[Any] = [*objects, *(getattr(each, "__dict__", None) for each in objects)]
    holders += [each.__globals__ for each in objects if _is_users_function(each)]
    for holder in {id(each): each for each in holders if id(each) not in ours}.values():
        if type(holder) in (list, deque):
            yield Length(holder, len(holder))
        for key, value in _entries(holder).items():
            if _is_finite_number(value):
                yield Number(holder, key, value)


def _entries(holder: Any) -> Any:
    """What it holds, by keys that `Number` can set."""
    if isinstance(holder, list):
        return dict(enumerate(holder[:_MOST_OF_LIST]))
    if isinstance(holder, CellType):
        contents = gc.get_referents(holder)  # none, if the variable has no value yet
        return {"cell_contents": contents[0]} if contents else {}
    if isinstance(holder, type):
        return vars(holder)
    return holder if isinstance(holder, dict) else {}


def _objects_in(root: Any) -> list[Any]:
    """All that it holds at any depth, with the user's classes and what the user's code names."""
    found = [root]
    seen = {id(root)}
    for each in found:
        if len(found) > _MOST_OBJECTS:
            break
        for held in _held_by(each):
            is_plain = isinstance(held, int | float | str | ModuleType)
            is_others_class = isinstance(held, type) and not _is_users(held)
            if not (is_plain or is_others_class or id(held) in seen):
                seen.add(id(held))
                found.append(held)
    return found


def _held_by(thing: Any) -> list[Any]:
    if isinstance(thing, type):
        return [*thing.__bases__, *vars(thing).values()]
    if isinstance(thing, FunctionType):
        named = named_by(thing) if _is_users(thing) else []
        return [*(thing.__closure__ or ()), *named]
    return [type(thing), *gc.get_referents(thing)]


def _is_ours(definition: Any) -> bool:
    return package_of(definition) == "marlpe"


def _is_users(definition: Any) -> bool:
    return not (_is_ours(definition) or is_library(package_of(definition)))


def _is_users_function(thing: Any) -> bool:
    return isinstance(thing, FunctionType) and _is_users(thing)


def _is_finite_number(value: Any) -> bool:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_whole or (isinstance(value, float | np.floating) and bool(np.isfinite(value)))
