"""A memory for each agent, and each copy of an environment, that one object serves.

The object is never copied, since it may hold weights or the environment, and its user may train it
meanwhile. Whatever a call changes in it is taken for memory, and is exchanged between the calls.
"""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from marlpe._core.quantity import layers
from marlpe.wrappers.policies.held.search import (
    attributes,
    functions_in,
    is_environment,
    is_torch,
    named_by,
    package_of,
)
from marlpe.wrappers.policies.held.stores import Layout, Store
from marlpe.wrappers.policies.held.usage import usage_of

Seat = Hashable  # one agent in one copy, or one copy for a policy that serves all its agents
_USER = None  # the seat whose memory is what the object held when it was given to us
_OPENING_CALLS = 4  # for each seat. A memory that is written in place shows within these
# Packages whose objects remember nothing of an episode: models hand their state to the caller,
# and a progress bar only happens to have a `reset`.
_STATELESS = ("stable_baselines3", "sb3_contrib", "tqdm")


def owner_of(part: Any) -> Any:
    """The object behind a bound method, such as `model.act`, or a partial of one."""
    while isinstance(part, partial):
        part = part.func
    return getattr(part, "__self__", part)


def has_reset(owner: Any) -> bool:
    """An expert may be a method of the environment, whose `reset` is not for the policy."""
    return callable(getattr(owner, "reset", None)) and not is_environment(owner)


class Memories:
    """Those of all objects in a policy.

    Args:
        parts: the function or object that serves each seat.
        env: the environment that they act in.
        restores: also keep the memory of an object that serves a single seat apart from its user's.
    """

    def __init__(self, parts: Mapping[Seat, Any], env: Any, restores: bool) -> None:
        by_id: dict[int, _Memory] = {}
        for seat, part in parts.items():
            for owner in _remembering(part):
                memory = by_id.setdefault(id(owner), _Memory(owner))
                memory.seats.append(seat)
                memory.entries.update(dict.fromkeys(_entry_functions(part)))
        wanted = [memory for memory in by_id.values() if restores or len(memory.seats) > 1]
        changing = [memory for memory in wanted if memory.may_change()]
        policies = {id(owner_of(part)) for part in parts.values()}
        self._of_env = _parts_of_environment(env, policies) if changing else {}
        self._all = [memory for memory in by_id.values() if id(memory.owner) not in self._of_env]
        self._kept = [memory for memory in changing if id(memory.owner) not in self._of_env]

    def seated(self, seat: Seat, function: Callable[..., Any], is_reset: bool = False) -> Any:
        """The function, to be called with this seat's memories in their objects."""
        for memory in self._kept:
            if seat in memory.seats:
                function = partial(memory.call, seat, is_reset, function)
        return function

    def contents(self) -> list[Any]:
        """What is remembered for any seat."""
        return [content for memory in self._kept for content in memory.contents()]

    def enter(self, searches: bool) -> None:
        """Take in what the user has changed, with a new search of the objects if asked for."""
        if searches and self._kept:
            others = {id(memory.owner) for memory in self._all}.union(self._of_env)
            stores = {each: Layout(each.owner, each.records, others).stores for each in self._all}
            # What several objects hold, such as a team's blackboard, is meant to be shared.
            uses = Counter(id(store.target) for each in stores.values() for store in each)
            for memory in self._kept:
                memory.watch([store for store in stores[memory] if uses[id(store.target)] == 1])

    def leave(self) -> None:
        """Give the objects their user's memory again."""
        for memory in self._kept:
            memory.switch_to(_USER)


@dataclass
class _Cell:
    """A part of a store that calls have changed.

    Attributes:
        by_seat: its content for each seat. One that has none yet starts from the user's.
        original: the cell that this one took over from, if each seat has a copy of its target.
    """

    store: Store
    key: Any
    by_seat: dict[Seat, Any]
    original: "_Cell | None" = None

    def is_as_left(self) -> bool:
        is_same = self.store.holds(self.key, self.by_seat[_USER])
        return is_same and (self.original is None or self.original.is_as_left())


@dataclass(eq=False)
class _Memory:
    """That of one object.

    Attributes:
        entries: the functions through which it is called, as the keys.
        records: the attributes that actions cannot depend on, which all seats share.
    """

    owner: Any
    seats: list[Seat] = field(default_factory=list)
    entries: dict[FunctionType, None] = field(default_factory=dict)
    records: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self._seat: Seat = _USER
        self._cells: dict[tuple[int, Any], _Cell] = {}  # by the id of the target, and the key
        self._small: list[Store] = []
        self._large: list[Store] = []
        self._n_calls = 0
        self._n_resets = 0

    def may_change(self) -> bool:
        """Read the object's code: find its `records`, and tell whether it changes anything."""
        layout = Layout(self.owner, (), ())
        holders = layout.holders
        kinds = dict.fromkeys(base for holder in holders for base in type(holder).__mro__)
        scopes = [*map(vars, kinds), *map(attributes, holders)]
        usage = usage_of(self.entries, [member for scope in scopes for member in scope.items()])
        self.records = usage.records
        return usage.may_write or layout.has_hidden_code or has_reset(self.owner)

    def watch(self, stores: list[Store]) -> None:
        """Look for changes in these stores from now on. What the user has set counts for all."""
        cells = {place: cell for place, cell in self._cells.items() if cell.is_as_left()}
        if len(cells) < len(self._cells):
            self._n_calls = 0
        self._cells = cells
        self._small = [store for store in stores if not store.is_large]
        self._large = [store for store in stores if store.is_large]

    def contents(self) -> Iterator[Any]:
        for cell in self._cells.values():
            yield from cell.by_seat.values()

    def call(self, seat: Seat, is_reset: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function for a seat, and note what it changes."""
        self.switch_to(seat)
        self._n_calls += 1
        is_opening = self._n_calls <= _OPENING_CALLS * len(self.seats)
        stores = self._small
        if is_opening or (is_reset and self._is_time_to_check()):
            stores = stores + self._large
        snapshots = [(store, store.snapshot()) for store in stores]
        try:
            return function(*args, **kwargs)
        finally:
            for store, snapshot in snapshots:
                for key, content in store.changes(snapshot):
                    if (id(store.target), key) not in self._cells:
                        self._add_cell(store, key, content, is_opening)

    def switch_to(self, seat: Seat) -> None:
        """Set aside what the object remembers now, and give it this seat's memory."""
        if seat == self._seat:
            return
        if self._seat is not _USER:
            for cell in list(self._cells.values()):
                cell.by_seat[self._seat] = cell.store.get(cell.key)
                if cell.key is None and cell.store.is_large:
                    self._give_each_a_copy(cell)
        for cell in self._cells.values():
            cell.store.put(cell.key, cell.by_seat.get(seat, cell.by_seat[_USER]))
        self._seat = seat

    def _is_time_to_check(self) -> bool:
        """Large stores are slow to compare, so only the 1st, 2nd, 4th, ... reset looks at them."""
        if self._seat != self.seats[0]:
            return False
        self._n_resets += 1
        return self._n_resets.bit_count() == 1

    def _add_cell(self, store: Store, key: Any, content: Any, is_opening: bool) -> None:
        self._cells[id(store.target), key] = _Cell(store, key, {_USER: content})
        was_unwatched = not is_opening and any(store is large for large in self._large)
        if was_unwatched and len(self.seats) > 1:
            raise ValueError(
                f"one {type(self.owner).__name__} serves several agents or copies, and they have "
                f"shared a large {type(store.target).__name__} that it writes in place: have its "
                "reset() make a new one"
            )

    def _give_each_a_copy(self, cell: _Cell) -> None:
        """Exchange what an attribute refers to from now on, in place of much content."""
        if cell.store.home is None:
            return
        home, name = cell.store.home
        if (id(home.target), name) in self._cells:
            return
        cell.store.put(None, cell.by_seat[_USER])
        by_seat = {
            seat: cell.by_seat[seat] if seat in cell.by_seat else cell.store.get(None)
            for seat in self.seats
        }
        by_seat[_USER] = cell.store.target
        del self._cells[id(cell.store.target), None]
        self._cells[id(home.target), name] = _Cell(home, name, by_seat, original=cell)


def _remembering(part: Any) -> list[Any]:
    """The objects that may remember for a part of a policy: it, or those that a function calls.

    A function's own variables are left alone, since they are how it tells its user of anything.
    """
    owner = owner_of(part)
    if type(owner) is not FunctionType or has_reset(owner):
        return [owner] if _may_remember(owner) else []
    reached = [part]
    for thing in reached:  # the list grows
        for new in _reached_from(thing):
            if all(new is not old for old in reached):
                reached.append(new)
    objects = filter(_may_remember, reached)
    return [each for each in objects if hasattr(type(each), "reset") or is_torch(each, "Module")]


def _may_remember(thing: Any) -> bool:
    package = package_of(type(thing))
    if package in sys.stdlib_module_names:
        return type(thing) in (FunctionType, SimpleNamespace)
    return not (package in _STATELESS or isinstance(thing, type) or is_environment(thing))


def _parts_of_environment(env: Any, policies: set[int]) -> dict[int, Any]:
    """By id. They change with its steps, so none may be exchanged, although a policy holds it."""
    parts = []
    for layer in layers(env):
        layout = Layout(layer, (), policies)
        parts += layout.holders + [store.target for store in layout.stores]
    return {id(part): part for part in parts}


def _reached_from(thing: Any) -> list[Any]:
    if isinstance(thing, partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, MethodType):
        return [thing.__self__]
    return named_by(thing) if type(thing) is FunctionType else []


def _entry_functions(part: Any) -> list[FunctionType]:
    """The Python functions that calling this part, or its `predict`, starts with."""
    while isinstance(part, partial):
        part = part.func
    return [*functions_in(part), *functions_in(getattr(part, "predict", None))]
